#include "broker/doors/ports/heads.h"

#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/calls/port_address.h"
#include "broker/doors/ports/cookies.h"
#include "broker/http/basic_auth.h"

#include <string.h>

#define TOKEN_PAIR PORT_TOKEN_PARAMETER "="

static const char *const of_the_connection[] = {
    "Connection", "Keep-Alive", "Proxy-Connection", "TE", "Trailer", "Transfer-Encoding", "Upgrade", NULL,
};
static const char *const for_the_broker[] = {
    PORT_TOKEN_HEADER, E2B_TOKEN_HEADER, "Proxy-Authorization", "Expect", NULL,
};
/* The broker frames the reply itself. The others act on a whole site, or on the host's other ports. */
static const char *const not_for_the_server_to_say[] = {
    "Content-Length", "X-Request-Id", "Clear-Site-Data", "Alt-Svc", "Origin-Agent-Cluster", NULL,
};

static const char *const of_the_content[] = {
    "Content-Type",     "Content-Encoding",
    "Content-Language", "Content-Disposition",
    "Content-Range",    "Accept-Ranges",
    "Cache-Control",    "ETag",
    "Last-Modified",    NULL,
};

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names;
}

static bool is_token_pair(const char *pair)
{
    return strncmp(pair, TOKEN_PAIR, strlen(TOKEN_PAIR)) == 0;
}

void heads_write_target(struct buffer *out, const struct http_request *request)
{
    buffer_append_text(out, http_raw_path(request));
    const char *separator = "?";
    for (const char *at = http_raw_query(request); *at; at += 1 + strcspn(at + 1, "&")) {
        if (is_token_pair(at + 1))
            continue;
        buffer_append_text(out, separator);
        buffer_append(out, at + 1, strcspn(at + 1, "&"));
        separator = "&";
    }
}

char *heads_token_in_query(const struct http_request *request)
{
    for (const char *at = http_raw_query(request); *at; at += 1 + strcspn(at + 1, "&"))
        if (is_token_pair(at + 1))
            return xmemdup(at + 1 + strlen(TOKEN_PAIR), strcspn(at + 1 + strlen(TOKEN_PAIR), "&"));
    return NULL;
}

bool heads_asks_for_websocket(const struct http_request *request)
{
    return http_header_has(request, "Upgrade", "websocket") && http_body_size(request) == 0;
}

/* An app may have a sign-in of its own, so these headers are held back only when they hold a key of ours. */
static bool holds_api_key(struct broker *broker, const char *name, const char *value)
{
    if (strcasecmp(name, "Authorization") != 0 && strcasecmp(name, "X-API-Key") != 0)
        return false;
    auto_buffer struct buffer user = { 0 };
    const char *password = basic_auth_read(value, &user), *space = strrchr(value, ' ');
    struct error ignored;
    if (password)
        return access_authenticate(broker->access, password, &ignored) ||
               access_authenticate(broker->access, user.data, &ignored);
    return access_authenticate(broker->access, space ? space + 1 : value, &ignored);
}

void heads_write_request(struct buffer *out, struct broker *broker, const struct http_request *request)
{
    buffer_printf(out, "%s ", http_method(request));
    heads_write_target(out, request);
    buffer_append_text(out, " HTTP/1.1\r\n");

    json_auto_t *pairs = http_header_pairs(request);
    auto_buffer struct buffer cookies = { 0 };
    size_t index;
    const json_t *pair;
    json_array_foreach (pairs, index, pair) {
        const char *name = json_string_value(json_array_get(pair, 0));
        const char *value = json_string_value(json_array_get(pair, 1));
        if (strcasecmp(name, "Cookie") == 0)
            cookies_without_token(&cookies, value);
        else if (!is_among(name, of_the_connection) && !is_among(name, for_the_broker) &&
                 !holds_api_key(broker, name, value))
            buffer_printf(out, "%s: %s\r\n", name, value);
    }
    if (cookies.size > 0)
        buffer_printf(out, "Cookie: %s\r\n", cookies.data);
    if (http_body_size(request) < 0)
        buffer_append_text(out, "Transfer-Encoding: chunked\r\n");
    buffer_append_text(out, heads_asks_for_websocket(request) ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                                                              : "Connection: close\r\n\r\n");
}

void heads_pass_reply_header(struct http_request *request, const char *name, const char *value)
{
    if (is_among(name, of_the_connection) || is_among(name, not_for_the_server_to_say))
        return;
    auto_free char *passed = strcasecmp(name, "Set-Cookie") == 0 ? cookies_confine(value) : xstrdup(value);
    if (passed)
        http_add_header(request, name, passed);
}

bool heads_describes_content(const char *name)
{
    return is_among(name, of_the_content);
}

bool heads_opens_websocket(const char *name)
{
    return strncasecmp(name, "Sec-WebSocket-", strlen("Sec-WebSocket-")) == 0;
}
