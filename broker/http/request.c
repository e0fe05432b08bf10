/* What a request asked. */
#include "base/json.h"
#include "broker/http/internal.h"
#include "broker/http/listener.h"

#include <string.h>

void http_set_hooks(struct http_request *self, const struct http_hooks *hooks, void *arg)
{
    self->hooks = hooks;
    self->arg = arg;
}

const char *http_method(const struct http_request *self)
{
    return self->method;
}

bool http_method_is(const struct http_request *self, const char *method)
{
    return strcmp(self->method, method) == 0;
}

const char *http_raw_path(const struct http_request *self)
{
    return self->target.raw_path + strlen(self->mount->prefix);
}

const char *http_path(const struct http_request *self)
{
    return self->target.path + strlen(self->mount->prefix);
}

const char *http_query(const struct http_request *self, const char *name)
{
    size_t index;
    json_t *pair;
    json_array_foreach (self->target.query, index, pair)
        if (strcmp(json_string_value(json_array_get(pair, 0)), name) == 0)
            return json_string_value(json_array_get(pair, 1));
    return NULL;
}

const json_t *http_query_pairs(const struct http_request *self)
{
    return self->target.query;
}

const char *http_header(const struct http_request *self, const char *name)
{
    return MHD_lookup_connection_value(self->connection->handle, MHD_HEADER_KIND, name);
}

static enum MHD_Result add_pair(void *pairs, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    json_array_append_new(pairs, json_pack("[oo]", json_text(name), json_text(value ? value : "")));
    return MHD_YES;
}

json_t *http_header_pairs(const struct http_request *self)
{
    json_t *pairs = json_array();
    MHD_get_connection_values(self->connection->handle, MHD_HEADER_KIND, add_pair, pairs);
    return pairs;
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

const char *http_request_id(const struct http_request *self)
{
    return self->id;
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

bool http_peer_is_loopback(const struct http_request *self)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(self->connection->handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    return info && info->client_addr && address_is_loopback(info->client_addr);
}
