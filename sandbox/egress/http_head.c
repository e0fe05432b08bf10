#include "sandbox/egress/http_head.h"

#include "base/memory.h"

#include <http_parser.h>
#include <string.h>

#define STAND_IN "GET /"
#define STOP_BEFORE_BODY 2

static int on_name(http_parser *parser, const char *text, size_t size)
{
    struct http_head *self = parser->data;
    strings_addf(&self->names, "%.*s", (int)size, text);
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
    static const http_parser_settings callbacks = { .on_header_field = on_name,
                                                    .on_header_value = on_value,
                                                    .on_headers_complete = on_head_end };
    /* TLS and SOCKS clients send no empty line, and would wait in silence. */
    if (size > 0 && (data[0] < 'A' || data[0] > 'Z'))
        return error_set(err, ERR_INVALID, "this is a plain HTTP proxy, and the request is not HTTP");
    const char *end = data + (size < HTTP_MAX_HEAD_BYTES ? size : HTTP_MAX_HEAD_BYTES);
    const char *method_end = memchr(data, ' ', (size_t)(end - data));
    const char *target_end = method_end ? memchr(method_end + 1, ' ', (size_t)(end - method_end - 1)) : NULL;
    if (memchr(data, '\n', (size_t)((target_end ? target_end : end) - data)))
        return error_set(err, ERR_INVALID, "the first line is not METHOD TARGET HTTP/1.1");

    /* The library knows a fixed list of methods, and a proxy must pass on any. So it begins at the version. */
    http_parser parser;
    http_parser_init(&parser, HTTP_REQUEST);
    parser.data = self;
    parser.allow_chunked_length = 1;
    http_parser_execute(&parser, &callbacks, STAND_IN, strlen(STAND_IN));
    size_t used = target_end ? http_parser_execute(&parser, &callbacks, target_end, (size_t)(end - target_end)) : 0;
    if (!target_end || parser.http_errno == HPE_OK)
        return size < HTTP_MAX_HEAD_BYTES
                   ? 0
                   : error_set(err, ERR_TOO_LARGE, "the request's head is over %d bytes", HTTP_MAX_HEAD_BYTES);
    if (parser.http_errno == HPE_CB_header_field || parser.http_errno == HPE_CB_header_value)
        return error_set(err, ERR_INVALID, "a header is not of the form Name: value");
    if (parser.http_errno != HPE_PAUSED)
        return error_set(err, ERR_INVALID, "%s", http_errno_description(HTTP_PARSER_ERRNO(&parser)));
    if (parser.http_major != 1 || parser.http_minor > 1 || memchr(data, '\t', (size_t)(target_end - data)))
        return error_set(err, ERR_INVALID, "the first line is not METHOD TARGET HTTP/1.1");

    self->size = (size_t)(target_end - data) + used + 1; /* It paused before the last line feed. */
    if (has_control_character(data, self->size))
        return error_set(err, ERR_INVALID, "the request's head holds a control character");
    self->method = xmemdup(data, (size_t)(method_end - data));
    self->target = xmemdup(method_end + 1, (size_t)(target_end - method_end - 1));
    self->minor_version = parser.http_minor;
    return 1;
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
