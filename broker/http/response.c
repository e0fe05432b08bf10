/* Handing a reply to the daemon. */
#include "base/events.h"
#include "broker/http/internal.h"
#include "broker/http/linger.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

/* A reply up to this size leaves with its headers in one write. A larger one is pulled, so that headway shows. */
#define BLOCK_BYTES ((size_t)64 << 10)

/* The daemon holds the headers back for the first bytes of the body. Setting this option sends them. */
static void push_headers(struct http_request *self)
{
    int on = 1;
    if (!self->reply.headers_pushed)
        setsockopt(self->connection->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    self->reply.headers_pushed = true;
}

static size_t dequeue(struct http_reply *reply, char *out, size_t room)
{
    size_t left = reply->queue.size - reply->queue_start;
    size_t size = left < room ? left : room;
    memcpy(out, reply->queue.data + reply->queue_start, size);
    reply->queue_start += size;
    /* Only once more has left than remains, so that moving the rest stays linear. */
    if (reply->queue_start >= left - size) {
        buffer_consume(&reply->queue, reply->queue_start);
        reply->queue_start = 0;
    }
    return size;
}

static ssize_t pull(void *arg, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct http_request *self = arg;
    struct http_reply *reply = &self->reply;
    if (self->connection->suspended)
        return 0;
    if (reply->state == REPLY_STREAMING && reply->owes_drained && http_stream_queued(self) == 0) {
        reply->owes_drained = false;
        if (self->hooks->drained)
            self->hooks->drained(self->arg);
    }
    if (reply->state == REPLY_DROPPED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (reply->queue.size > reply->queue_start) {
        http_connection_expect_progress(self->connection);
        return (ssize_t)dequeue(reply, out, room);
    }
    bool has_more = reply->state == REPLY_STREAMING || !list_empty(&reply->dumps);
    if (has_more && http_connection_suspend(self->connection)) {
        push_headers(self);
        return 0;
    }
    bool whole = !has_more && reply->state == REPLY_COMPLETE && reply->size < 0;
    return whole ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void on_upgraded(void *arg, struct MHD_Connection *handle, void *context, const char *early, size_t early_size,
                        MHD_socket fd, struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)handle, (void)context;
    struct http_request *self = arg;
    self->phase = PHASE_UPGRADED;
    timer_stop(self->connection->deadline);
    if (self->reply.state == REPLY_UPGRADE) {
        self->reply.upgrade = upgrade;
        self->reply.upgraded(self->arg, fd, early, early_size);
    } else {
        MHD_upgrade_action(upgrade, MHD_UPGRADE_ACTION_CLOSE);
        http_server_wake(self->server);
    }
}

static struct MHD_Response *response_new(struct http_request *self)
{
    struct http_reply *reply = &self->reply;
    if (reply->state == REPLY_UPGRADE)
        return MHD_create_response_for_upgrade(on_upgraded, self);
    if (reply->state == REPLY_COMPLETE && reply->size == (int64_t)reply->queue.size && reply->queue.size <= BLOCK_BYTES)
        return MHD_create_response_from_buffer(reply->queue.size, reply->queue.data, MHD_RESPMEM_MUST_COPY);
    uint64_t size = reply->size < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)reply->size;
    return MHD_create_response_from_callback(size, BLOCK_BYTES, pull, self, NULL);
}

static const char *header_part(const json_t *header, size_t part)
{
    return json_string_value(json_array_get(header, part));
}

enum MHD_Result http_response_queue(struct http_request *self)
{
    struct MHD_Response *response = self->reply.state == REPLY_DROPPED ? NULL : response_new(self);
    if (!response)
        return MHD_NO;
    size_t index;
    json_t *header;
    json_array_foreach (self->reply.headers, index, header)
        MHD_add_response_header(response, header_part(header, 0), header_part(header, 1));
    self->phase = PHASE_SENDING;
    http_connection_expect_progress(self->connection);
    enum MHD_Result queued = MHD_queue_response(self->connection->handle, (unsigned)self->reply.status, response);
    MHD_destroy_response(response);
    return queued;
}

void http_response_send_early(struct http_request *self)
{
    const struct http_reply *reply = &self->reply;
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %zu\r\n", reply->status,
                  MHD_get_reason_phrase_for((unsigned)reply->status), reply->queue.size);
    size_t index;
    json_t *header;
    json_array_foreach (reply->headers, index, header)
        buffer_printf(&text, "%s: %s\r\n", header_part(header, 0), header_part(header, 1));
    buffer_append_text(&text, "\r\n");
    buffer_append(&text, buffer_text(&reply->queue), reply->queue.size);
    /* A refusal is short enough for one write. */
    if (send(self->connection->fd, text.data, text.size, MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
        lingerers_add(self->server->lingerers, self->connection->fd);
}
