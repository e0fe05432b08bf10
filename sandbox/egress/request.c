#include "sandbox/egress/request.h"

#include "base/memory.h"

#include <string.h>
#include <strings.h>

#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TOKEN_CHARACTERS UPPER_CASE "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~"
#define SCHEME "http://"

/* The size up to and with the first empty line, or 0. */
static size_t head_size_of(const char *data, size_t size)
{
    for (size_t i = 1; i < size; i++) {
        if (data[i] == '\n' && (data[i - 1] == '\n' || (i > 1 && data[i - 1] == '\r' && data[i - 2] == '\n')))
            return i + 1;
    }
    return 0;
}

static bool has_control_character(const char *head, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool ends_line = head[i] == '\n' || (head[i] == '\r' && head[i + 1] == '\n');
        if (((unsigned char)head[i] < ' ' || head[i] == 0x7f) && head[i] != '\t' && !ends_line)
            return true;
    }
    return false;
}

static char *next_line(char **rest)
{
    char *line = strsep(rest, "\n");
    line[strcspn(line, "\r")] = '\0';
    return line;
}

/* A `default_port` of -1 demands one. */
static int parse_authority(const char *text, size_t size, int default_port, struct destination *out, struct error *err)
{
    const char *colon = size > 0 && text[size - 1] != ']' ? memrchr(text, ':', size) : NULL;
    size_t host_size = colon ? (size_t)(colon - text) : size;
    if (host_parse(out->host, text, host_size, err) < 0)
        return -1;
    out->port = colon ? port_parse(colon + 1, size - host_size - 1) : default_port;
    return out->port < 0 ? error_set(err, ERR_INVALID, "the port must be from 1 to 65535") : 0;
}

static bool is_for_this_hop(const char *line, size_t name_size)
{
    static const char *const names[] = { "connection",       "host",   "keep-alive", "proxy-authorization",
                                         "proxy-connection", "upgrade" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strlen(names[i]) == name_size && strncasecmp(line, names[i], name_size) == 0)
            return true;
    }
    return false;
}

static int forward_headers(char *rest, struct buffer *forwarded, struct error *err)
{
    for (const char *line; *(line = next_line(&rest));) {
        size_t name_size = strspn(line, TOKEN_CHARACTERS);
        if (name_size == 0 || line[name_size] != ':')
            return error_set(err, ERR_INVALID, "a header is not of the form Name: value");
        if (!is_for_this_hop(line, name_size))
            buffer_printf(forwarded, "%s\r\n", line);
    }
    buffer_append_text(forwarded, "Connection: close\r\n\r\n");
    return 0;
}

static int parse_head(char *rest, struct proxy_request *request, struct buffer *forwarded, struct error *err)
{
    char *version = next_line(&rest);
    const char *method = strsep(&version, " "), *target = strsep(&version, " ");
    if (!version || !*method || method[strspn(method, TOKEN_CHARACTERS)] || strchr(target, '\t') ||
        (strcmp(version, "HTTP/1.1") != 0 && strcmp(version, "HTTP/1.0") != 0))
        return error_set(err, ERR_INVALID, "the first line is not METHOD TARGET HTTP/1.1");
    request->is_tunnel = strcmp(method, "CONNECT") == 0;
    if (request->is_tunnel)
        return parse_authority(target, strlen(target), -1, &request->destination, err);
    if (strncasecmp(target, SCHEME, strlen(SCHEME)) != 0)
        return error_set(err, ERR_INVALID, "the target must be an http:// URL; use CONNECT for anything else");

    const char *authority = target + strlen(SCHEME);
    const char *path = authority + strcspn(authority, "/?#");
    const char *user_end = memrchr(authority, '@', (size_t)(path - authority));
    if (user_end)
        authority = user_end + 1;
    if (parse_authority(authority, (size_t)(path - authority), 80, &request->destination, err) < 0)
        return -1;
    buffer_printf(forwarded, "%s %s%.*s %s\r\nHost: %.*s\r\n", method, *path == '/' ? "" : "/", (int)strcspn(path, "#"),
                  path, version, (int)(path - authority), authority);
    return forward_headers(rest, forwarded, err);
}

int proxy_request_parse(const char *data, size_t size, struct proxy_request *request, struct buffer *forwarded,
                        struct error *err)
{
    /* TLS and SOCKS clients send no empty line, and would wait in silence. */
    if (size > 0 && (data[0] < 'A' || data[0] > 'Z'))
        return error_set(err, ERR_INVALID, "this is a plain HTTP proxy, and the request is not HTTP");
    size_t head_size = head_size_of(data, size < PROXY_MAX_HEAD_BYTES ? size : PROXY_MAX_HEAD_BYTES);
    if (head_size == 0 && size >= PROXY_MAX_HEAD_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the request's head is over %d bytes", PROXY_MAX_HEAD_BYTES);
    if (head_size == 0)
        return 0;
    if (has_control_character(data, head_size))
        return error_set(err, ERR_INVALID, "the request's head holds a control character");
    auto_free char *head = xmemdup(data, head_size);
    *request = (struct proxy_request){ .head_size = head_size };
    return parse_head(head, request, forwarded, err) < 0 ? -1 : 1;
}
