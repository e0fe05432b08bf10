#include "sandbox/egress/rewriter.h"

#include "base/memory.h"
#include "sandbox/egress/request.h"

#include <http_parser.h>
#include <string.h>
#include <strings.h>

/* Of one feed. A placeholder can grow two hundredfold. */
#define MAX_OUTPUT_BYTES (1 << 20)
#define MAX_SIZE_DIGITS 15

enum part { HEAD, BODY, CHUNKS, UNREAD, DROPPED };

struct rewriter {
    struct rewriting how;
    enum part part;
    uint64_t left; /* Of a BODY. */
    http_parser chunks;
    struct buffer unused;
};

struct rewriter *rewriter_new(const struct rewriting *how)
{
    struct rewriter *self = xnew(struct rewriter);
    self->how = *how;
    return self;
}

void rewriter_destroy(struct rewriter **pointer)
{
    auto_free struct rewriter *self = take_ptr(pointer);
    if (!self)
        return;
    secrets_destroy(&self->how.secrets);
    buffer_free(&self->unused);
}

/* The last such header's value, or NULL. `count` may be NULL. */
static const char *find_header(const struct http_head *head, const char *name, size_t *count)
{
    const char *value = NULL;
    for (size_t i = 0; i < head->values.count; i++) {
        if (strcasecmp(head->names.items[i], name) != 0)
            continue;
        value = head->values.items[i];
        if (count)
            ++*count;
    }
    return value;
}

/* Many sites share one address and one certificate, and the Host header chooses among them. */
static bool names_destination(const char *authority, const struct destination *destination)
{
    struct destination named;
    struct error ignored;
    return proxy_authority_parse(authority, strlen(authority), destination->port, &named, &ignored) == 0 &&
           strcmp(named.host, destination->host) == 0 && named.port == destination->port;
}

static int check_address(const struct rewriter *self, const struct http_head *head, struct error *err)
{
    size_t count = 0;
    const char *host = find_header(head, "host", &count);
    if (count != 1 || !names_destination(host, &self->how.destination))
        return error_set(err, ERR_FORBIDDEN, "a request needs one Host header, naming the host that it connected to");
    if (!self->how.secrets)
        return 0;
    if (head->target[0] != '/')
        return error_set(err, ERR_INVALID, "a request's target must be a path");
    if (head->method[strspn(head->method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")])
        return error_set(err, ERR_INVALID, "a request's method must be in capitals");
    if (strcmp(head->method, "TRACE") == 0 || strcmp(head->method, "TRACK") == 0 ||
        strcmp(head->method, "CONNECT") == 0)
        return error_set(err, ERR_FORBIDDEN, "%s is not passed on, since it could give credentials away", head->method);
    return 0;
}

static int read_framing(struct rewriter *self, const struct http_head *head, struct error *err)
{
    /* Some servers read Transfer_Encoding as the real thing. */
    size_t count = find_header(head, "content_length", NULL) || find_header(head, "transfer_encoding", NULL) ? 2 : 0;
    const char *length = find_header(head, "content-length", &count);
    const char *coding = find_header(head, "transfer-encoding", &count);
    if (count > 1 || (coding && (strcasecmp(coding, "chunked") != 0 || head->minor_version == 0)) ||
        (length && (!*length || strlen(length) > MAX_SIZE_DIGITS || length[strspn(length, "0123456789")])))
        return error_set(err, ERR_INVALID, "a body needs either one Content-Length or Transfer-Encoding: chunked");
    self->left = length ? strtoull(length, NULL, 10) : 0;
    /* Only the server knows whether it took an upgrade, so nothing after one is taken for a head. */
    enum part after_head = self->how.is_single ? DROPPED : find_header(head, "upgrade", NULL) ? UNREAD : HEAD;
    self->part = coding ? CHUNKS : self->left > 0 ? BODY : after_head;
    if (coding) {
        static const char chunked[] = "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
        http_parser_init(&self->chunks, HTTP_REQUEST);
        http_parser_execute(&self->chunks, &(http_parser_settings){ 0 }, chunked, strlen(chunked));
    }
    return 0;
}

bool rewriter_has_taken_last(const struct rewriter *self)
{
    return self->part != HEAD && self->part != UNREAD;
}

static int write_head(const struct rewriter *self, const struct http_head *head, struct buffer *out, struct error *err)
{
    const char *proxy_headers = self->how.proxy_headers;
    bool closes = rewriter_has_taken_last(self);
    buffer_printf(out, "%s %s%s%s HTTP/1.%d\r\n%s", head->method, proxy_headers ? "http://" : "",
                  proxy_headers ? find_header(head, "host", NULL) : "", head->target, head->minor_version,
                  proxy_headers ? proxy_headers : "");
    bool has_secret = secrets_add_own_headers(self->how.secrets, out);
    for (size_t i = 0; i < head->values.count; i++) {
        const char *name = head->names.items[i];
        if ((closes && strcasecmp(name, "connection") == 0) || secrets_own_header(self->how.secrets, name))
            continue;
        buffer_printf(out, "%s: ", name);
        has_secret |= secrets_fill(self->how.secrets, name, head->values.items[i], out, MAX_OUTPUT_BYTES);
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, closes ? "Connection: close\r\n\r\n" : "\r\n");
    if (has_secret && self->how.is_exposed)
        return error_set(err, ERR_FORBIDDEN, "a secret is never sent in clear; use https://");
    if (out->size > MAX_OUTPUT_BYTES)
        return error_set(err, ERR_TOO_LARGE, "with their secrets, the headers are over %d bytes", MAX_OUTPUT_BYTES);
    return 0;
}

/* Each step returns how many bytes it used, 0 if it needs more, or -1. */

static ssize_t take_head(struct rewriter *self, const char *data, size_t size, struct buffer *out, struct error *err)
{
    auto_http_head struct http_head head = { 0 };
    int result = http_head_parse(&head, data, size, err);
    if (result <= 0)
        return result;
    if (check_address(self, &head, err) < 0 || read_framing(self, &head, err) < 0 ||
        write_head(self, &head, out, err) < 0)
        return -1;
    return (ssize_t)head.size;
}

static ssize_t take_body(struct rewriter *self, const char *data, size_t size, struct buffer *out)
{
    size_t used = size < self->left ? size : (size_t)self->left;
    buffer_append(out, data, used);
    self->left -= used;
    if (self->left == 0)
        self->part = DROPPED;
    return (ssize_t)used;
}

static int on_chunk_content(http_parser *parser, const char *data, size_t size)
{
    buffer_printf(parser->data, "%zx\r\n", size);
    buffer_append(parser->data, data, size);
    buffer_append_text(parser->data, "\r\n");
    return 0;
}

static int on_chunks_end(http_parser *parser)
{
    buffer_append_text(parser->data, "0\r\n\r\n");
    http_parser_pause(parser, 1);
    return 0;
}

/* They are written anew, without extensions and trailers, so that the server can read them in only one way. */
static ssize_t take_chunks(struct rewriter *self, const char *data, size_t size, struct buffer *out, struct error *err)
{
    static const http_parser_settings callbacks = { .on_body = on_chunk_content, .on_message_complete = on_chunks_end };
    self->chunks.data = out;
    http_parser_execute(&self->chunks, &callbacks, data, size);
    if (self->chunks.http_errno == HPE_PAUSED)
        self->part = DROPPED;
    else if (self->chunks.http_errno != HPE_OK)
        return error_set(err, ERR_INVALID, "a chunked body is malformed");
    return (ssize_t)size;
}

static ssize_t step(struct rewriter *self, const char *data, size_t size, struct buffer *out, struct error *err)
{
    switch (self->part) {
    case HEAD:
        return take_head(self, data, size, out, err);
    case BODY:
        return take_body(self, data, size, out);
    case CHUNKS:
        return take_chunks(self, data, size, out, err);
    case UNREAD:
        buffer_append(out, data, size);
        break;
    case DROPPED:
        break;
    }
    return (ssize_t)size;
}

int rewriter_feed(struct rewriter *self, const char *data, size_t size, struct buffer *out, struct error *err)
{
    buffer_append(&self->unused, data, size);
    size_t done = 0;
    for (ssize_t used = 1; used > 0 && done < self->unused.size; done += (size_t)used) {
        used = step(self, self->unused.data + done, self->unused.size - done, out, err);
        if (used < 0)
            return -1;
    }
    buffer_consume(&self->unused, done);
    return 0;
}
