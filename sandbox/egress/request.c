#include "sandbox/egress/request.h"

#include "base/memory.h"

#include <http_parser.h>
#include <string.h>
#include <strings.h>

#define SCHEME "http://"
#define SECURE_SCHEME "https://"

int proxy_authority_parse(const char *text, size_t size, int default_port, struct destination *out, struct error *err)
{
    auto_free char *url = xasprintf(SCHEME "%.*s", (int)size, text);
    struct http_parser_url parts = { 0 };
    if (http_parser_parse_url(url, strlen(url), false, &parts) != 0 ||
        (parts.field_set & ~(1 << UF_PORT)) != (1 << UF_SCHEMA | 1 << UF_HOST))
        return error_set(err, ERR_INVALID,
                         "the target must be HOST:PORT, with a name in ASCII (xn--... for other scripts), an IPv4 "
                         "address or an IPv6 address in brackets, and a port from 1 to 65535");
    out->port = parts.field_set & 1 << UF_PORT ? parts.port : default_port;
    if (out->port == 0)
        return error_set(err, ERR_INVALID, "the port must be from 1 to 65535");
    return host_parse(out->host, text, parts.field_data[UF_HOST].len + (*text == '[' ? strlen("[]") : 0), err);
}

static bool is_for_this_hop(const char *name)
{
    static const char *const names[] = { "connection",       "host",   "keep-alive", "proxy-authorization",
                                         "proxy-connection", "upgrade" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

static int forward(const struct http_head *head, struct proxy_request *request, struct buffer *forwarded,
                   struct error *err)
{
    request->is_secure = strncasecmp(head->target, SECURE_SCHEME, strlen(SECURE_SCHEME)) == 0;
    if (!request->is_secure && strncasecmp(head->target, SCHEME, strlen(SCHEME)) != 0)
        return error_set(err, ERR_INVALID,
                         "the target must be an http:// or https:// URL; use CONNECT for anything else");
    /* Python's urllib sends the user, password and fragment as they were typed, which no URL parser takes. */
    const char *authority = head->target + strlen(request->is_secure ? SECURE_SCHEME : SCHEME);
    const char *path = authority + strcspn(authority, "/?#");
    const char *user_end = memrchr(authority, '@', (size_t)(path - authority));
    if (user_end)
        authority = user_end + 1;
    if (proxy_authority_parse(authority, (size_t)(path - authority), request->is_secure ? 443 : 80,
                              &request->destination, err) < 0)
        return -1;
    buffer_printf(forwarded, "%s %s%.*s HTTP/1.%d\r\nHost: %.*s\r\n", head->method, *path == '/' ? "" : "/",
                  (int)strcspn(path, "#"), path, head->minor_version, (int)(path - authority), authority);
    for (size_t i = 0; i < head->values.count; i++) {
        if (!is_for_this_hop(head->names.items[i]))
            buffer_printf(forwarded, "%s: %s\r\n", head->names.items[i], head->values.items[i]);
    }
    buffer_append_text(forwarded, "Connection: close\r\n\r\n");
    return 0;
}

int proxy_request_parse(const char *data, size_t size, struct proxy_request *request, struct buffer *forwarded,
                        struct error *err)
{
    auto_http_head struct http_head head = { 0 };
    int result = http_head_parse(&head, data, size, err);
    if (result <= 0)
        return result;
    *request = (struct proxy_request){ .is_tunnel = strcmp(head.method, "CONNECT") == 0, .head_size = head.size };
    result = request->is_tunnel ? proxy_authority_parse(head.target, strlen(head.target), 0, &request->destination, err)
                                : forward(&head, request, forwarded, err);
    return result < 0 ? -1 : 1;
}
