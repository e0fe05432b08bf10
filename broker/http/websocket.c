#include "broker/http/websocket.h"

#include "base/budget.h"
#include "base/events.h"
#include "base/list.h"
#include "base/memory.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define KEY_SIZE 24
#define READ_BYTES 65536
#define PING_INTERVAL_MS 30000
#define MAX_SILENT_INTERVALS 2
#define CLOSE_GRACE_MS 3000
/* Past this backlog a ping gets no answer, so a peer that pings and never reads holds no more memory. */
#define PONG_BACKLOG_BYTES 65536
/* Less than a TLS record, so it arrives whole or not at all. */
#define ONE_PIECE_BYTES 8192

enum state { OPEN, CLOSING, CLOSED };

struct frame {
    struct list link;
    struct buffer bytes;
    size_t sent;
};

struct websocket {
    uv_loop_t *loop;
    struct http_request *request;
    struct websocket_options options;
    struct websocket_codec *codec;
    enum state state;
    bool paused, peer_has_closed;

    int fd;
    struct watch *watch; /* NULL until the upgrade, and once closed. */
    struct timer *deadline, *resume;
    unsigned silent_intervals;
    struct list frames;
    struct holding queued;
};

static void drop(struct websocket *self)
{
    if (self->state == CLOSED)
        return;
    self->state = CLOSED;
    watch_destroy(&self->watch);
    http_upgrade_close(self->request);
}

static void remove_frame(struct websocket *self, struct frame *frame)
{
    holding_set(&self->queued, self->queued.bytes - sizeof(*frame) - frame->bytes.size);
    list_remove(&frame->link);
    buffer_free(&frame->bytes);
    free(frame);
}

static void give_up_frames(struct holding *holding)
{
    struct websocket *self = container_of(holding, struct websocket, queued);
    list_each (frame, &self->frames, struct frame, link)
        remove_frame(self, frame);
    drop(self);
}

static void flush(struct websocket *self)
{
    if (!self->watch)
        return;
    list_each (frame, &self->frames, struct frame, link) {
        ssize_t sent = send(self->fd, frame->bytes.data + frame->sent, frame->bytes.size - frame->sent, MSG_NOSIGNAL);
        /* What the peer sent before it went is still to be read, and the end of that drops the socket. */
        if (sent < 0 && errno != EAGAIN && errno != EINTR)
            frame->sent = frame->bytes.size;
        if (sent > 0)
            holding_touch(&self->queued);
        frame->sent += sent > 0 ? (size_t)sent : 0;
        if (frame->sent < frame->bytes.size)
            break;
        remove_frame(self, frame);
    }
    /* Reading goes on while it closes: unread input would reset the connection, and lose the reason. */
    if (self->state == CLOSING && list_empty(&self->frames))
        shutdown(self->fd, SHUT_WR);
    bool reads = !self->paused || self->state == CLOSING;
    watch_set(self->watch, (reads ? UV_READABLE : 0) | (list_empty(&self->frames) ? 0 : UV_WRITABLE));
}

static void enqueue(struct websocket *self, struct buffer *bytes)
{
    bool was_idle = list_empty(&self->frames);
    struct frame *frame = xnew(struct frame);
    frame->bytes = *bytes;
    holding_set(&self->queued, self->queued.bytes + sizeof(*frame) + bytes->size);
    list_append(&self->frames, &frame->link);
    if (was_idle)
        flush(self);
}

void websocket_send(struct websocket *self, enum websocket_opcode opcode, const void *data, size_t size)
{
    if (self->state != OPEN)
        return;
    struct buffer bytes = { 0 };
    websocket_codec_write(self->codec, opcode, data, size, &bytes);
    enqueue(self, &bytes);
}

void websocket_send_numbered(struct websocket *self, enum websocket_opcode opcode, const void *data, size_t size,
                             uint64_t number)
{
    if (self->state != OPEN)
        return;
    struct buffer bytes = { 0 };
    /* A client that reads on demand answers a ping only on its way to a message, so the ping goes first if it can. */
    if (size <= ONE_PIECE_BYTES)
        websocket_codec_write(self->codec, WEBSOCKET_PING, &number, sizeof number, &bytes);
    websocket_codec_write(self->codec, opcode, data, size, &bytes);
    if (size > ONE_PIECE_BYTES)
        websocket_codec_write(self->codec, WEBSOCKET_PING, &number, sizeof number, &bytes);
    enqueue(self, &bytes);
}

void websocket_close(struct websocket *self, enum websocket_close_code code, const char *reason)
{
    if (self->state != OPEN)
        return;
    self->state = CLOSING;
    timer_start(self->deadline, CLOSE_GRACE_MS);
    struct buffer bytes = { 0 };
    websocket_codec_write_close(self->codec, code, reason, &bytes);
    enqueue(self, &bytes);
}

static void take_pong(struct websocket *self, const struct websocket_message *pong)
{
    uint64_t number = 0;
    if (pong->size != sizeof number || !self->options.hooks->received)
        return;
    memcpy(&number, pong->data, sizeof number);
    self->options.hooks->received(self->options.arg, number);
}

static void answer_close(struct websocket *self)
{
    self->peer_has_closed = true;
    websocket_close(self, WEBSOCKET_NORMAL, "");
}

static void deliver(void *arg)
{
    struct websocket *self = arg;
    while (self->state == OPEN && !self->paused) {
        struct websocket_message message;
        enum websocket_read outcome = websocket_codec_read(self->codec, &message);
        if (outcome == WEBSOCKET_READ_WAITS)
            break;
        if (outcome == WEBSOCKET_READ_FAILED)
            websocket_close(self, message.fault, message.data);
        else if (message.opcode == WEBSOCKET_CLOSE)
            answer_close(self);
        else if (message.opcode == WEBSOCKET_PONG)
            take_pong(self, &message);
        else if (message.opcode == WEBSOCKET_PING && self->queued.bytes < PONG_BACKLOG_BYTES)
            websocket_send(self, WEBSOCKET_PONG, message.data, message.size);
        else if (message.opcode == WEBSOCKET_TEXT || message.opcode == WEBSOCKET_BINARY)
            self->options.hooks->message(self->options.arg, &message);
    }
    flush(self);
}

static void receive(struct websocket *self)
{
    char bytes[READ_BYTES];
    ssize_t size = recv(self->fd, bytes, sizeof(bytes), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
        drop(self);
    } else if (size > 0 && self->state == OPEN) {
        self->silent_intervals = 0;
        websocket_codec_feed(self->codec, bytes, (size_t)size);
    }
}

static void on_ready(void *arg, int events)
{
    if (events & UV_READABLE)
        receive(arg);
    deliver(arg);
}

static void on_deadline(void *arg)
{
    struct websocket *self = arg;
    if (self->state != OPEN) {
        drop(self);
    } else if (!self->paused && ++self->silent_intervals > MAX_SILENT_INTERVALS) {
        websocket_close(self, WEBSOCKET_TRY_LATER, "pings went unanswered");
    } else {
        timer_start(self->deadline, PING_INTERVAL_MS);
        websocket_send(self, WEBSOCKET_PING, "", 0);
    }
}

static void on_upgraded(void *arg, int fd, const char *early, size_t early_size)
{
    struct websocket *self = arg;
    if (self->state == CLOSED) {
        http_upgrade_close(self->request);
        return;
    }
    self->fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    self->watch = watch_new(self->loop, fd, on_ready, self);
    websocket_codec_feed(self->codec, early, early_size);
    deliver(self);
}

static void on_closed(void *arg)
{
    struct websocket *self = arg;
    /* If it is still open the server is stopping, and the reason has one chance to get out. */
    websocket_close(self, WEBSOCKET_GOING_AWAY, "the server is stopping");
    self->state = CLOSED;
    watch_destroy(&self->watch);
    if (self->options.hooks)
        self->options.hooks->closed(self->options.arg);
    list_each (frame, &self->frames, struct frame, link)
        remove_frame(self, frame);
    timer_destroy(&self->deadline);
    timer_destroy(&self->resume);
    websocket_codec_destroy(&self->codec);
    free(self);
}

int websocket_check_request(const struct http_request *request, struct error *err)
{
    const char *key = http_header(request, "Sec-WebSocket-Key");
    if (!http_method_is(request, "GET") || !http_header_has(request, "Upgrade", "websocket") ||
        !http_header_has(request, "Connection", "upgrade"))
        return error_set(err, ERR_INVALID, "this is a WebSocket, and the request does not ask to upgrade to one");
    if (!http_header_has(request, "Sec-WebSocket-Version", "13"))
        return error_set(err, ERR_INVALID, "Sec-WebSocket-Version must be 13");
    if (!key || strlen(key) != KEY_SIZE)
        return error_set(err, ERR_INVALID, "Sec-WebSocket-Key must be 16 bytes in base64");
    return 0;
}

struct websocket *websocket_accept(uv_loop_t *loop, struct http_request *request,
                                   const struct websocket_options *options)
{
    static const struct http_hooks hooks = { .closed = on_closed };
    struct websocket *self = xnew(struct websocket);
    self->loop = loop;
    self->request = request;
    self->options = *options;
    self->codec = websocket_codec_new(WEBSOCKET_SERVER, options->max_message_bytes);
    self->deadline = timer_new(loop, on_deadline, self);
    self->resume = timer_new(loop, deliver, self);
    list_init(&self->frames);
    holding_init(&self->queued, http_server_budget(request), give_up_frames);
    timer_start(self->deadline, PING_INTERVAL_MS);

    char accept[WEBSOCKET_ACCEPT_SIZE];
    websocket_accept_value(accept, http_header(request, "Sec-WebSocket-Key"));
    http_set_hooks(request, &hooks, self);
    http_add_header(request, "Sec-WebSocket-Accept", accept);
    if (options->protocol)
        http_add_header(request, "Sec-WebSocket-Protocol", options->protocol);
    http_upgrade(request, "websocket", on_upgraded);
    return self;
}

size_t websocket_queued_bytes(const struct websocket *self)
{
    return self->queued.bytes;
}

void websocket_set_paused(struct websocket *self, bool paused)
{
    if (self->paused && !paused)
        timer_start(self->resume, 0);
    self->paused = paused;
}

void websocket_abandon(struct websocket **self)
{
    struct websocket *socket = take_ptr(self);
    socket->options.hooks = NULL;
    drop(socket);
}

bool websocket_peer_has_closed(const struct websocket *self)
{
    return self->peer_has_closed;
}
