#include "broker/doors/ports/exchange.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/ports/heads.h"
#include "broker/doors/ports/tunnel.h"

#include <errno.h>
#include <fcntl.h>
#include <http_parser.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define READ_BYTES (64 << 10)
/* The server has to fit them, with the request's, into one connection's memory. */
#define MAX_HEAD_BYTES (24 << 10)

/* The HTTP server cannot answer in the middle of a body, so the reply is read only once the upload has passed. */
enum stage { UPLOADING, AWAITING_HEAD, PASSING_BODY, UPGRADED, FINISHED };

struct exchange {
    struct visit *visit;
    struct http_request *request;
    enum stage stage;
    int fd;
    struct watch *watch;
    struct timer *deadline; /* Runs while the reply has not begun and the next move is the server's. */
    struct buffer unsent;
    bool has_whole_request;

    http_parser parser;
    size_t head_bytes;
    struct buffer name, value;
    bool has_value;
    json_t *headers; /* [name, value], held back until the head is known to be sound. */

    struct buffer early; /* What followed a 101. */
    struct tunnel *tunnel;
};

static void stop(struct exchange *self)
{
    self->stage = FINISHED;
    timer_stop(self->deadline);
    watch_destroy(&self->watch);
}

static void fail(struct exchange *self, const char *code, const char *message)
{
    struct error err;
    error_set_code(&err, ERR_UNAVAILABLE, code, "the server in the sandbox %s", message);
    stop(self);
    visit_refuse(self->visit, &err);
}

static void on_deadline(void *arg)
{
    fail(arg, "port_timed_out", "did not answer within the setting ports.answer_timeout_s");
}

static void await_server(struct exchange *self, int events)
{
    const json_t *settings = json_object_get(self->visit->chain.broker->config, "ports");
    timer_start(self->deadline, (uint64_t)(json_get_number(settings, "answer_timeout_s", 0) * 1000));
    watch_set(self->watch, events);
}

/* The request */

/* Returns whether there is room for more of the body. */
static bool flush(struct exchange *self)
{
    ssize_t sent = self->unsent.size ? send(self->fd, self->unsent.data, self->unsent.size, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buffer_consume(&self->unsent, (size_t)sent);
    /* A server that closes on an upload has usually said why. */
    if ((sent < 0 && errno != EAGAIN) || (self->unsent.size == 0 && self->has_whole_request)) {
        buffer_free(&self->unsent);
        self->stage = AWAITING_HEAD;
        await_server(self, UV_READABLE);
        return false;
    }
    if (self->unsent.size > 0) {
        await_server(self, UV_WRITABLE);
        return false;
    }
    timer_stop(self->deadline);
    watch_set(self->watch, 0);
    return true;
}

static bool is_chunked(const struct exchange *self)
{
    return http_body_size(self->request) < 0;
}

static bool on_upload(void *arg, const char *data, size_t size)
{
    struct exchange *self = arg;
    if (self->stage != UPLOADING)
        return false;
    if (is_chunked(self))
        buffer_printf(&self->unsent, "%zx\r\n", size);
    buffer_append(&self->unsent, data, size);
    if (is_chunked(self))
        buffer_append_text(&self->unsent, "\r\n");
    return flush(self);
}

static void on_upload_ended(void *arg)
{
    struct exchange *self = arg;
    if (self->stage != UPLOADING)
        return;
    if (is_chunked(self))
        buffer_append_text(&self->unsent, "0\r\n\r\n");
    self->has_whole_request = true;
    flush(self);
}

/* The reply */

static void keep_header(struct exchange *self)
{
    if (self->has_value)
        json_array_append_new(self->headers, json_pack("[oo]", json_text(buffer_text(&self->name)),
                                                       json_text(buffer_text(&self->value))));
    buffer_free(&self->name);
    buffer_free(&self->value);
    self->has_value = false;
}

static int add_to_head(struct exchange *self, struct buffer *part, const char *data, size_t size)
{
    /* Trailers are dropped. */
    if (self->stage != AWAITING_HEAD)
        return 0;
    buffer_append(part, data, size);
    self->head_bytes += size + strlen(": ");
    return self->head_bytes > MAX_HEAD_BYTES ? -1 : 0;
}

static int on_header_name(http_parser *parser, const char *data, size_t size)
{
    struct exchange *self = parser->data;
    if (self->has_value)
        keep_header(self);
    return add_to_head(self, &self->name, data, size);
}

static int on_header_value(http_parser *parser, const char *data, size_t size)
{
    struct exchange *self = parser->data;
    self->has_value = self->stage == AWAITING_HEAD;
    return add_to_head(self, &self->value, data, size);
}

static void pass_headers(struct exchange *self)
{
    /* Other ports may be of the same site. These keep them from loading this one's replies, or sharing its origin. */
    bool says_who_may_load = self->visit->pass.is_anonymous;
    size_t index;
    const json_t *header;
    json_array_foreach (self->headers, index, header) {
        const char *name = json_string_value(json_array_get(header, 0));
        says_who_may_load |= strcasecmp(name, "Cross-Origin-Resource-Policy") == 0;
        if (self->visit->door->claims || heads_describes_content(name) || heads_opens_websocket(name))
            heads_pass_reply_header(self->request, name, json_string_value(json_array_get(header, 1)));
    }
    if (!says_who_may_load)
        http_add_header(self->request, "Cross-Origin-Resource-Policy", "same-origin");
    http_add_header(self->request, "Origin-Agent-Cluster", "?1");
}

static void on_tunnel_ended(void *arg)
{
    struct exchange *self = arg;
    tunnel_destroy(&self->tunnel);
    http_upgrade_close(self->request);
}

static void on_upgraded(void *arg, int fd, const char *early, size_t early_size)
{
    struct exchange *self = arg;
    const struct tunnel_end ends[] = { { fd, early, early_size }, { self->fd, self->early.data, self->early.size } };
    self->tunnel = tunnel_new(self->visit->chain.broker->loop, ends, on_tunnel_ended, self);
    buffer_free(&self->early);
}

/* What http-parser's on_headers_complete returns. */
enum { HEAD_IS_BAD = -1, BODY_FOLLOWS, NO_BODY, OTHER_PROTOCOL };

static int on_head(http_parser *parser)
{
    struct exchange *self = parser->data;
    int status = (int)parser->status_code;
    bool upgrades = status == HTTP_STATUS_SWITCHING_PROTOCOLS;
    keep_header(self);
    if (status < HTTP_STATUS_CONTINUE || (upgrades && !heads_asks_for_websocket(self->request)))
        return HEAD_IS_BAD;
    if (status < HTTP_STATUS_OK && !upgrades) {
        json_array_clear(self->headers);
        /* So that they cannot go on for ever. */
        return (self->head_bytes += 1024) > MAX_HEAD_BYTES ? HEAD_IS_BAD : NO_BODY;
    }
    pass_headers(self);
    timer_stop(self->deadline);
    if (upgrades) {
        self->stage = UPGRADED;
        http_upgrade(self->request, "websocket", on_upgraded);
        return OTHER_PROTOCOL;
    }
    bool is_empty = status == HTTP_STATUS_NO_CONTENT || status == HTTP_STATUS_NOT_MODIFIED;
    bool is_sized = !(parser->flags & F_CHUNKED) && parser->content_length <= INT64_MAX;
    self->stage = PASSING_BODY;
    http_stream_begin(self->request, status, NULL, is_empty ? 0 : is_sized ? (int64_t)parser->content_length : -1);
    return is_empty || http_method_is(self->request, "HEAD") ? NO_BODY : BODY_FOLLOWS;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
    http_stream_write(((struct exchange *)parser->data)->request, data, size);
    return 0;
}

static int on_reply_ended(http_parser *parser)
{
    struct exchange *self = parser->data;
    if (self->stage != PASSING_BODY)
        return 0;
    stop(self);
    http_stream_end(self->request);
    http_parser_pause(parser, 1);
    return 0;
}

static void read_reply(struct exchange *self)
{
    static const http_parser_settings settings = { .on_header_field = on_header_name,
                                                   .on_header_value = on_header_value,
                                                   .on_headers_complete = on_head,
                                                   .on_body = on_body,
                                                   .on_message_complete = on_reply_ended };
    char data[READ_BYTES];
    ssize_t size = recv(self->fd, data, sizeof data, 0);
    if (size < 0 && errno == EAGAIN)
        return;
    /* A reset is not the end of a reply that only the connection's end delimits. */
    size_t taken = size < 0 ? 0 : http_parser_execute(&self->parser, &settings, data, (size_t)size);
    if (self->stage == FINISHED)
        return;
    if (self->stage == UPGRADED) {
        buffer_append(&self->early, data + taken, (size_t)size - taken);
        watch_destroy(&self->watch);
    } else if (size <= 0) {
        fail(self, "port_bad_reply", "closed the connection without a whole reply");
    } else if (self->head_bytes > MAX_HEAD_BYTES) {
        fail(self, "port_bad_reply", "sent more than 24 KiB of headers");
    } else if (HTTP_PARSER_ERRNO(&self->parser) != HPE_OK || taken < (size_t)size) {
        fail(self, "port_bad_reply", "did not answer in plain HTTP/1");
    } else if (http_stream_queued(self->request) > HTTP_QUEUE_FULL_BYTES / 4) {
        watch_set(self->watch, 0);
    }
}

static void on_drained(void *arg)
{
    struct exchange *self = arg;
    if (self->stage == PASSING_BODY)
        watch_set(self->watch, UV_READABLE);
}

static void on_server_ready(void *arg, int events)
{
    (void)events;
    struct exchange *self = arg;
    if (self->stage != UPLOADING)
        read_reply(self);
    else if (flush(self))
        http_read_stream(self->request);
}

static void on_closed(void *arg)
{
    auto_free struct exchange *self = arg;
    stop(self);
    tunnel_destroy(&self->tunnel);
    timer_destroy(&self->deadline);
    fd_close(&self->fd);
    buffer_free(&self->unsent);
    buffer_free(&self->name);
    buffer_free(&self->value);
    buffer_free(&self->early);
    json_decref(self->headers);
    visit_free(self->visit);
}

/* The port was closed, or the sandbox has ended. */
static void on_turned_out(struct visit *visit, const struct error *err)
{
    struct exchange *self = visit->state;
    bool was_upgraded = self->stage == UPGRADED;
    stop(self);
    if (was_upgraded)
        on_tunnel_ended(self);
    else
        visit_refuse(visit, err);
}

static void on_call_ended(struct visit *visit, const json_t *reply)
{
    (void)reply;
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the broker is shutting down, or the sandbox's key was revoked");
    on_turned_out(visit, &err);
}

static void leave_to_hooks(void *state)
{
    (void)state;
}

void exchange_begin(struct visit *visit, int fd)
{
    static const struct http_hooks hooks = {
        .chunk = on_upload, .chunks_ended = on_upload_ended, .drained = on_drained, .closed = on_closed
    };
    struct broker *broker = visit->chain.broker;
    int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), on = 1;
    if (own_fd < 0) {
        struct error err;
        error_errno(&err, "connect to the port");
        visit_refuse(visit, &err);
        return;
    }
    setsockopt(own_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    struct exchange *self = xnew(struct exchange);
    *self = (struct exchange){ .visit = visit,
                               .request = visit->request,
                               .fd = own_fd,
                               .watch = watch_new(broker->loop, own_fd, on_server_ready, self),
                               .deadline = timer_new(broker->loop, on_deadline, self),
                               .has_whole_request = http_body_size(visit->request) == 0,
                               .headers = json_array() };
    http_parser_init(&self->parser, HTTP_RESPONSE);
    self->parser.data = self;
    visit->state = self;
    visit->free_state = leave_to_hooks;
    visit->step = (struct step){ .done = on_call_ended, .failed = on_turned_out };
    http_set_hooks(self->request, &hooks, self);
    heads_write_request(&self->unsent, broker, self->request);
    on_server_ready(self, UV_WRITABLE);
}
