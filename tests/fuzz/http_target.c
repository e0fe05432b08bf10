/* A request line's target, and the routes that it is matched against. */
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/doors/rest/routes.h"
#include "broker/http/target.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

static const struct field fields[] = { { .name = "sandbox_id" }, { .name = "path" }, { 0 } };
static const struct operation operation = { .route = "/v1/sandboxes/{sandbox_id}/files/{path}", .fields = fields };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = xmemdup(data, size);
    __attribute__((cleanup(http_target_free))) struct http_target target = { 0 };
    struct error err;
    if (http_target_parse(&target, text, &err) < 0)
        return 0;
    assert(utf8_valid_prefix(target.path, strlen(target.path)) == strlen(target.path));

    json_auto_t *params = json_object();
    if (!http_path_match(operation.route, target.raw_path, params))
        return 0;
    /* What a client writes for these parameters must read back as the same. */
    json_auto_t *unused = json_copy(params);
    json_auto_t *again = json_object();
    auto_buffer struct buffer path = { 0 };
    int filled = route_fill(&operation, unused, &path, &err);
    bool matched = http_path_match(operation.route, buffer_text(&path), again);
    assert(filled == 0 && matched && json_equal(params, again));
    return 0;
}
