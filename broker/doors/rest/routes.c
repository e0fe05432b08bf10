#include "broker/doors/rest/routes.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/target.h"

#include <string.h>

static int fill_parameter(const struct operation *operation, const char *segment, json_t *args, struct buffer *out,
                          struct error *err)
{
    auto_free char *name = xmemdup(segment + 2, strcspn(segment + 2, "}"));
    const struct field *field = schema_find(operation->fields, name);
    json_auto_t *fallback = field && field->fallback ? json_loads(field->fallback, JSON_DECODE_ANY, NULL) : NULL;
    const json_t *given = json_object_get(args, name);
    const json_t *value = given && !json_is_null(given) ? given : fallback;

    bool optional = strcmp(segment, HTTP_REST_OF_PATH) == 0;
    auto_free char *number = json_is_integer(value) ? xasprintf("%lld", json_integer_value(value)) : NULL;
    const char *text = number ? number : json_string_value(value);
    if (value && !number && (!text || strlen(text) != json_string_length(value)))
        return error_set(err, ERR_INVALID, "%s: must be a string with no NUL", name);
    if (!optional && (!text || !*text))
        return error_set(err, ERR_INVALID, "%s: is required", name);
    buffer_append_text(out, "/");
    /* Slashes are escaped too, so that nothing on the way tidies a ".." or a "//". */
    percent_encode(out, text ? text : "", "");
    json_object_del(args, name);
    return 0;
}

int route_fill(const struct operation *operation, json_t *args, struct buffer *out, struct error *err)
{
    for (const char *segment = operation->route; *segment; segment += http_segment_size(segment)) {
        if (segment[1] != '{')
            buffer_append(out, segment, http_segment_size(segment));
        else if (fill_parameter(operation, segment, args, out, err) < 0)
            return -1;
    }
    return 0;
}

bool route_has_parameter(const char *route, const char *name)
{
    auto_free char *braced = xasprintf("{%s}", name);
    return strstr(route, braced) != NULL;
}

bool route_takes_json(const struct operation *operation)
{
    return !(operation->flags & OP_UPLOADS) && strcmp(operation->method, "GET") != 0 &&
           strcmp(operation->method, "DELETE") != 0;
}
