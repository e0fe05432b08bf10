#include "sandbox/egress/http_head.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <http_parser.h>
#include <string.h>

/* The library knows a fixed list of methods, and takes fewer URLs than clients send, while a proxy must pass on any.
 * So this stands in for the method and its space, which makes every target a path. */
#define STAND_IN "GET /"
#define TOKEN_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~"
#define BAD_FIRST_LINE "the first line is not METHOD TARGET HTTP/1.1"
#define STOP_BEFORE_BODY 2

static int on_target(http_parser *parser, const char *text, size_t size)
{
    struct http_head *self = parser->data;
    self->target = xmemdup(text + strlen("/"), size - strlen("/"));
    return 0;
}

static int on_name(http_parser *parser, const char *text, size_t size)
{
    struct http_head *self = parser->data;
    strings_addf(&self->names, "%.*s", (int)size, text);
    /* Makes it a header like any other. What Content-Length may hold is for whoever reads the body to say. */
    parser->header_state = 0;
    return memchr(text, ' ', size) ? -1 : 0;
}

/* A second value for one name is a folded line. */
static int on_value(http_parser *parser, const char *text, size_t size)
{
    struct http_head *self = parser->data;
    strings_addf(&self->values, "%.*s", (int)size, text);
    return self->values.count == self->names.count ? 0 : -1;
}

static int on_head_end(http_parser *parser)
{
    http_parser_pause(parser, 1);
    return STOP_BEFORE_BODY;
}

/* The library lets one pass at the start of a value. */
static bool has_control_character(const char *head, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool ends_line = head[i] == '\n' || (head[i] == '\r' && i + 1 < size && head[i + 1] == '\n');
        if (((unsigned char)head[i] < ' ' || head[i] == 0x7f) && head[i] != '\t' && !ends_line)
            return true;
    }
    return false;
}

int http_head_parse(struct http_head *self, const char *data, size_t size, struct error *err)
{
    static const http_parser_settings callbacks = {
        .on_url = on_target, .on_header_field = on_name, .on_header_value = on_value, .on_headers_complete = on_head_end
    };
    /* TLS and SOCKS clients send no empty line, and would wait in silence. */
    if (size > 0 && (data[0] < 'A' || data[0] > 'Z'))
        return error_set(err, ERR_INVALID, "this is a plain HTTP proxy, and the request is not HTTP");
    size_t seen = size < HTTP_MAX_HEAD_BYTES ? size : HTTP_MAX_HEAD_BYTES;
    self->method = xmemdup(data, seen);
    size_t method_size = strspn(self->method, TOKEN_CHARACTERS), rest = method_size + (method_size < seen);
    self->method[method_size] = '\0';
    if (method_size < seen && data[method_size] != ' ')
        return error_set(err, ERR_INVALID, BAD_FIRST_LINE);
    auto_buffer struct buffer text = { 0 };
    buffer_append_text(&text, STAND_IN);
    buffer_append(&text, data + rest, seen - rest);

    http_parser parser;
    http_parser_init(&parser, HTTP_REQUEST);
    parser.data = self;
    size_t used = http_parser_execute(&parser, &callbacks, text.data, text.size);
    if (parser.http_errno == HPE_OK)
        return size < HTTP_MAX_HEAD_BYTES
                   ? 0
                   : error_set(err, ERR_TOO_LARGE, "the request's head is over %d bytes", HTTP_MAX_HEAD_BYTES);
    if (parser.http_errno == HPE_CB_header_field || parser.http_errno == HPE_CB_header_value)
        return error_set(err, ERR_INVALID, "a header is not of the form Name: value");
    if (parser.http_errno != HPE_PAUSED)
        return error_set(err, ERR_INVALID, "%s", http_errno_description(HTTP_PARSER_ERRNO(&parser)));
    if (parser.http_major != 1 || parser.http_minor > 1 || strchr(self->target, '\t'))
        return error_set(err, ERR_INVALID, BAD_FIRST_LINE);
    self->size = rest + used - strlen(STAND_IN) + 1; /* It paused before the last line feed. */
    self->minor_version = parser.http_minor;
    return has_control_character(data, self->size)
               ? error_set(err, ERR_INVALID, "the request's head holds a control character")
               : 1;
}

void http_head_free(struct http_head *self)
{
    free(self->method);
    free(self->target);
    strings_free(&self->names);
    strings_free(&self->values);
}

int http_status_of(const char *line, size_t size)
{
    http_parser parser;
    http_parser_init(&parser, HTTP_RESPONSE);
    http_parser_execute(&parser, &(http_parser_settings){ 0 }, line, size);
    return parser.http_errno == HPE_OK ? parser.status_code : 0;
}

int http_response_status(const char *data, size_t size, size_t *head_size)
{
    http_parser parser;
    http_parser_init(&parser, HTTP_RESPONSE);
    *head_size =
        http_parser_execute(&parser, &(http_parser_settings){ .on_headers_complete = on_head_end }, data, size) + 1;
    if (parser.http_errno == HPE_PAUSED && parser.status_code >= 100)
        return parser.status_code;
    return parser.http_errno == HPE_OK && size < HTTP_MAX_HEAD_BYTES ? 0 : -1;
}
