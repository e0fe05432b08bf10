/* What the egress proxy reads inside a connection that carries secrets, and an upstream proxy's answer. */
#include "base/memory.h"
#include "sandbox/egress/http_head.h"
#include "sandbox/egress/rewriter.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define VALUE "8c1f0b6e4d7a"

/* Reads the output as a server would: past the heads, there is no value. */
static void check_output(const struct buffer *out)
{
    size_t at = 0;
    for (bool is_last = false; !is_last && at < out->size;) {
        const char *end = strstr(out->data + at, "\r\n\r\n");
        assert(end);
        auto_free char *head = xmemdup(out->data + at, (size_t)(end - out->data) - at);
        assert(!memmem(head, strcspn(head, "\r"), VALUE, strlen(VALUE)));
        is_last = strcasestr(head, "\r\nupgrade:") || strstr(head, "\r\nConnection: close");
        at = (size_t)(end - out->data) + strlen("\r\n\r\n");
    }
    assert(at == out->size || !memmem(out->data + at, out->size - at, VALUE, strlen(VALUE)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    size_t head_size = 0;
    assert(http_response_status(text, size, &head_size) <= 0 || head_size <= size);
    if (memmem(data, size, VALUE, strlen(VALUE) / 2))
        return 0;
    json_auto_t *list = json_pack("[{ss ss s[s]}]", "name", "KEY", "value", VALUE, "hosts", "a");
    struct destination to = { "a", 443 };
    struct rewriter *rewriter =
        rewriter_new(&(struct rewriting){ .destination = to, .secrets = secrets_for(list, &to) });
    auto_buffer struct buffer out = { 0 };
    struct error err;
    if (rewriter_feed(rewriter, text, size / 2, &out, &err) == 0 &&
        rewriter_feed(rewriter, text + size / 2, size - size / 2, &out, &err) == 0)
        check_output(&out);
    rewriter_destroy(&rewriter);
    return 0;
}
