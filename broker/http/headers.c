/* headers.c: the parts of request.h that only interpret what a client sent. */
#include "base/memory.h"
#include "broker/http/request.h"

#include <string.h>

bool http_method_is(const struct http_request *self, const char *method)
{
    return strcmp(http_method(self), method) == 0;
}

const char *http_query(const struct http_request *self, const char *name)
{
    size_t index;
    json_t *pair;
    json_array_foreach (http_query_pairs(self), index, pair)
        if (strcmp(json_string_value(json_array_get(pair, 0)), name) == 0)
            return json_string_value(json_array_get(pair, 1));
    return NULL;
}

bool http_header_has(const struct http_request *self, const char *name, const char *item)
{
    for (const char *at = http_header(self, name); at && *at; at += strcspn(at, ",")) {
        at += strspn(at, ", \t");
        size_t size = strcspn(at, ",; \t");
        if (size == strlen(item) && strncasecmp(at, item, size) == 0)
            return true;
    }
    return false;
}

const char *http_api_key(const struct http_request *self)
{
    static const char *const schemes[] = { "Bearer ", "token " };
    const char *value = http_header(self, "Authorization");
    for (size_t i = 0; value && i < COUNT_OF(schemes); i++) {
        size_t size = strlen(schemes[i]);
        if (strncasecmp(value, schemes[i], size) == 0)
            return value + size + strspn(value + size, " ");
    }
    /* Any other scheme, such as Basic, was meant for a proxy. */
    return value && *value && !strchr(value, ' ') ? value : http_header(self, "X-API-Key");
}
