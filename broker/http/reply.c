/* A reply as its door writes it. response.c takes it from here to the daemon. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/internal.h"

#include <stdio.h>
#include <string.h>

void http_add_header(struct http_request *self, const char *name, const char *value)
{
    auto_free char *plain = xstrdup(value);
    for (char *at = plain; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = ' ';
    json_array_append_new(self->reply.headers, json_pack("[so]", name, json_text(plain)));
}

bool http_has_replied(const struct http_request *self)
{
    return self->reply.state != REPLY_NONE;
}

static bool begin(struct http_request *self, enum reply_state state, int status, const char *content_type)
{
    if (http_has_replied(self))
        return false;
    self->reply.state = state;
    self->reply.status = status;
    if (content_type) {
        http_add_header(self, "Content-Type", content_type);
        http_add_header(self, "X-Content-Type-Options", "nosniff");
    }
    http_connection_resume(self->connection);
    if (http_request_owes_refusal(self))
        http_connection_hasten_refusal(self->connection);
    return true;
}

void http_reply(struct http_request *self, int status, const char *content_type, const char *data, size_t size)
{
    if (!begin(self, REPLY_COMPLETE, status, content_type))
        return;
    if (size > 0)
        buffer_append(&self->reply.queue, data, size);
    self->reply.size = (int64_t)size;
}

void http_refuse_as(struct http_request *self, int status, const struct error *err)
{
    if (http_has_replied(self)) {
        http_abort(self);
        return;
    }
    self->reply.refusal_code = err->code;
    if (self->server->refused && !self->refusal_is_counted)
        self->server->refused(self->server->refused_arg, err);
    if (status == MHD_HTTP_UNAUTHORIZED)
        http_add_header(self, "WWW-Authenticate", "Bearer");
    if (err->retry_after_s > 0 || status == MHD_HTTP_TOO_MANY_REQUESTS) {
        char seconds[16];
        snprintf(seconds, sizeof seconds, "%d", err->retry_after_s > 0 ? err->retry_after_s : 1);
        http_add_header(self, "Retry-After", seconds);
    }
    bool own_shape = self->mount && self->mount->describe_error;
    json_auto_t *body = own_shape ? self->mount->describe_error(self, err) : json_refusal(err);
    http_reply_json(self, status, body);
}

void http_leave_refusal_uncounted(struct http_request *self)
{
    self->refusal_is_counted = true;
}

void http_refuse(struct http_request *self, const struct error *err)
{
    http_refuse_as(self, error_http_status(err), err);
}

void http_stream_begin(struct http_request *self, int status, const char *content_type, int64_t size)
{
    if (!begin(self, REPLY_STREAMING, status, content_type))
        return;
    self->reply.size = size;
    if (size < 0) {
        http_add_header(self, "Cache-Control", "no-cache");
        http_add_header(self, "X-Accel-Buffering", "no");
    }
}

void http_reply_enqueue(struct http_request *self, const void *data, size_t size)
{
    buffer_append(&self->reply.queue, data, size);
    self->reply.owes_drained = true;
    if (self->reply.filler_timer)
        timer_start(self->reply.filler_timer, self->reply.filler_interval_ms);
    http_connection_resume(self->connection);
}

void http_stream_write(struct http_request *self, const void *data, size_t size)
{
    if (self->reply.state == REPLY_STREAMING && size > 0 && !http_json_reply_holds(&self->reply, data, size))
        http_reply_enqueue(self, data, size);
}

size_t http_stream_queued(const struct http_request *self)
{
    return self->reply.queue.size - self->reply.queue_start + self->reply.held_bytes;
}

static void send_filler(void *arg)
{
    struct http_request *self = arg;
    if (http_stream_queued(self) == 0)
        http_stream_write(self, self->reply.filler.data, self->reply.filler.size);
    else
        timer_start(self->reply.filler_timer, self->reply.filler_interval_ms);
}

uint64_t http_keep_alive_ms(const struct http_request *self)
{
    return self->server->limits.keepalive_ms;
}

void http_stream_keep_alive(struct http_request *self, const void *data, size_t size, uint64_t interval_ms)
{
    struct http_reply *reply = &self->reply;
    buffer_free(&reply->filler);
    buffer_append(&reply->filler, data, size);
    reply->filler_interval_ms = interval_ms ? interval_ms : http_keep_alive_ms(self);
    if (!reply->filler_timer)
        reply->filler_timer = timer_new(self->server->loop, send_filler, self);
    timer_start(reply->filler_timer, reply->filler_interval_ms);
}

static void end_stream(struct http_request *self, enum reply_state state)
{
    if (self->reply.state != REPLY_STREAMING)
        return;
    self->reply.state = state;
    http_connection_resume(self->connection);
}

void http_stream_end(struct http_request *self)
{
    end_stream(self, REPLY_COMPLETE);
}

void http_abort(struct http_request *self)
{
    if (http_has_replied(self))
        end_stream(self, REPLY_ABORTED);
    else
        http_request_drop(self);
}

void http_upgrade(struct http_request *self, const char *protocol, http_upgraded_fn *upgraded)
{
    if (!begin(self, REPLY_UPGRADE, MHD_HTTP_SWITCHING_PROTOCOLS, NULL))
        return;
    http_add_header(self, "Upgrade", protocol);
    self->reply.upgraded = upgraded;
}

void http_upgrade_close(struct http_request *self)
{
    if (self->reply.state != REPLY_UPGRADE)
        return;
    self->reply.state = REPLY_DROPPED;
    if (self->reply.upgrade)
        MHD_upgrade_action(take_ptr(&self->reply.upgrade), MHD_UPGRADE_ACTION_CLOSE);
    http_server_wake(self->server);
}

void http_reply_free(struct http_reply *self)
{
    http_json_reply_abandon(self);
    json_decref(self->headers);
    buffer_free(&self->queue);
    buffer_free(&self->filler);
    timer_destroy(&self->filler_timer);
}
