#include "broker/http/origin.h"

#include "base/memory.h"

#include <arpa/inet.h>
#include <string.h>

#define EXPOSED_HEADERS "Mcp-Session-Id, Retry-After, X-Request-Id"

static bool is_listed(const json_t *names, const char *name)
{
    size_t index;
    json_t *entry;
    json_array_foreach (names, index, entry)
        if (strcasecmp(json_string_value(entry), name) == 0)
            return true;
    return false;
}

/* From "name:port" or "[address]:port". */
static char *host_of(const char *authority)
{
    return *authority == '[' ? xmemdup(authority + 1, strcspn(authority + 1, "]"))
                             : xmemdup(authority, strcspn(authority, ":"));
}

static bool is_local_name(const char *host)
{
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "127.0.0.1") == 0 || strcmp(host, "::1") == 0;
}

static bool is_address(const char *host)
{
    struct in6_addr parsed;
    return inet_pton(AF_INET, host, &parsed) == 1 || inet_pton(AF_INET6, host, &parsed) == 1;
}

int http_check_host(const struct http_request *self, struct error *err)
{
    const json_t *allowed = json_object_get(http_server_settings(self), "allowed_hosts");
    const char *authority = http_header(self, "Host");
    if (!authority || (json_array_size(allowed) == 0 && !http_server_is_on_loopback(self)))
        return 0;
    auto_free char *host = host_of(authority);
    if (is_local_name(host) || is_address(host) || is_listed(allowed, host) || is_listed(allowed, authority))
        return 0;
    return error_set_code(err, ERR_FORBIDDEN, "host_not_allowed",
                          "the host name %.200s is not in the setting http.allowed_hosts", host);
}

/* A page cannot add a header to a WebSocket's request. */
static bool is_programs_websocket(const struct http_request *self)
{
    return http_header_has(self, "Upgrade", "websocket") && http_api_key(self);
}

/* Programs that are not browsers, such as WebSocket libraries, send the server's own address as their Origin. A name
 * would not do, since a page's name can be made to resolve to us. */
static bool is_harmless_origin(const struct http_request *self, const char *origin)
{
    const char *separator = strstr(origin, "://");
    if (!separator)
        return false;
    const char *authority = separator + 3;
    auto_free char *host = host_of(authority);
    if (is_local_name(host))
        return true;
    const char *own = http_header(self, "Host");
    return own && strcasecmp(own, authority) == 0 &&
           (is_address(host) || is_programs_websocket(self) ||
            is_listed(json_object_get(http_server_settings(self), "allowed_hosts"), host));
}

static bool answer_preflight(struct http_request *self)
{
    const char *method = http_header(self, "Access-Control-Request-Method");
    const char *headers = http_header(self, "Access-Control-Request-Headers");
    if (!method || !http_method_is(self, "OPTIONS"))
        return false;
    http_add_header(self, "Access-Control-Allow-Methods", method);
    if (headers)
        http_add_header(self, "Access-Control-Allow-Headers", headers);
    http_add_header(self, "Access-Control-Max-Age", "600");
    http_reply_json(self, 204, NULL);
    return true;
}

bool http_admit_origin(struct http_request *self)
{
    const char *origin = http_header(self, "Origin");
    if (!origin)
        return true;
    if (is_listed(json_object_get(http_server_settings(self), "allowed_origins"), origin)) {
        http_add_header(self, "Access-Control-Allow-Origin", origin);
        http_add_header(self, "Access-Control-Expose-Headers", EXPOSED_HEADERS);
        http_add_header(self, "Vary", "Origin");
        return !answer_preflight(self);
    }
    if (is_harmless_origin(self, origin))
        return true;
    struct error err;
    error_set_code(&err, ERR_FORBIDDEN, "origin_not_allowed",
                   "the origin %.200s is not in the setting http.allowed_origins", origin);
    http_refuse(self, &err);
    return false;
}

char *http_base_url(const struct http_request *self)
{
    const char *authority = http_header(self, "Host");
    bool is_secure = http_header_has(self, "X-Forwarded-Proto", "https");
    return authority ? xasprintf("%s://%.300s", is_secure ? "https" : "http", authority) : xstrdup("");
}
