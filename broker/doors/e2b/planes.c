#include "broker/doors/e2b/planes.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/frames.h"

#include <string.h>

#define STREAM_TYPE "application/connect+json"
/* The SDKs look for these words. */
#define NOT_FOUND "The sandbox was not found"
/* In a visit's `params`, while its first frame is unfinished. */
#define AWAITED "awaited_frame"
/* An approval takes a day at most. */
#define LONGEST_WAIT_MS (25 * 3600 * 1000)
#define START_BYTES 64

struct connect_code {
    const char *name;
    int status;
};

static json_t *numbered_error(int status, const struct error *err)
{
    return json_pack("{si so}", "code", status, "message", json_text(err->message));
}

static struct connect_code connect_code_of(const struct error *err)
{
    if (strcmp(err->code, "already_exists") == 0)
        return (struct connect_code){ "already_exists", 409 };
    if (strcmp(err->code, "deadline_exceeded") == 0)
        return (struct connect_code){ "deadline_exceeded", 504 };
    switch (err->kind) {
    case ERR_INVALID:
    case ERR_TOO_LARGE:
        return (struct connect_code){ "invalid_argument", 400 };
    case ERR_UNAUTHENTICATED:
        return (struct connect_code){ "unauthenticated", 401 };
    case ERR_FORBIDDEN:
        return (struct connect_code){ "permission_denied", 403 };
    case ERR_NOT_FOUND:
        return (struct connect_code){ "not_found", 404 };
    case ERR_CONFLICT:
        return (struct connect_code){ "failed_precondition", 400 };
    case ERR_RATE_LIMITED:
        return (struct connect_code){ "resource_exhausted", 429 };
    case ERR_UNSUPPORTED:
        return (struct connect_code){ "unimplemented", 501 };
    default: /* The SDKs read "unavailable" as a sandbox that has ended. */
        return (struct connect_code){ "internal", 500 };
    }
}

static json_t *connect_error(const struct error *err)
{
    return json_pack("{ss so}", "code", connect_code_of(err).name, "message", json_text(err->message));
}

json_t *plane_describe_error(const struct http_request *request, const struct error *err)
{
    return http_header(request, "Connect-Protocol-Version") ? connect_error(err)
                                                            : numbered_error(error_http_status(err), err);
}

void plane_await_start(struct visit *self, const char *stand_in)
{
    auto_buffer struct buffer header = { 0 };
    size_t size = LONGEST_WAIT_MS / http_keep_alive_ms(self->request) + START_BYTES;
    frame_append_header(&header, 0, size);
    json_object_set_new(self->params, AWAITED,
                        json_pack("{sI ss}", "end", (json_int_t)header.size + (json_int_t)size, "stand_in", stand_in));
    http_stream_begin(self->request, 200, STREAM_TYPE, -1);
    http_stream_write(self->request, header.data, header.size);
    http_stream_keep_alive(self->request, " ", 1, 0);
}

/* Fills the frame that plane_await_start began. Without `start` the stand-in goes there. */
static void end_awaited_frame(struct visit *self, const char *start)
{
    json_auto_t *awaited = json_incref(json_object_get(self->params, AWAITED));
    json_object_del(self->params, AWAITED);
    start = start ? start : json_get_text(awaited, "stand_in");
    int room = (int)(json_get_integer(awaited, "end", 0) - (int64_t)http_stream_written(self->request));
    auto_free char *rest = room >= (int)strlen(start) ? xasprintf("%*s", room, start) : NULL;
    if (rest)
        http_stream_write(self->request, rest, (size_t)room);
    else
        http_abort(self->request);
}

static void send_frame(struct visit *self, uint8_t flags, json_t *message)
{
    auto_buffer struct buffer text = { 0 };
    auto_buffer struct buffer frame = { 0 };
    json_append(&text, message, 0);
    json_decref(message);
    if (json_object_get(self->params, AWAITED)) {
        end_awaited_frame(self, flags == 0 ? text.data : NULL);
        if (flags == 0)
            return;
    }
    frame_append(&frame, flags, text.data, text.size);
    if (!http_has_replied(self->request))
        http_stream_begin(self->request, 200, STREAM_TYPE, -1);
    http_stream_write(self->request, frame.data, frame.size);
}

void plane_send_message(struct visit *self, json_t *message, const char *keepalive)
{
    bool first = !http_has_replied(self->request) || json_object_get(self->params, AWAITED);
    send_frame(self, 0, message);
    if (first && keepalive) {
        auto_buffer struct buffer frame = { 0 };
        frame_append(&frame, 0, keepalive, strlen(keepalive));
        http_stream_keep_alive(self->request, frame.data, frame.size, 0);
    }
    visit_hold_if_full(self);
}

void plane_end_messages(struct visit *self)
{
    send_frame(self, FRAME_END_OF_STREAM, json_object());
    http_stream_end(self->request);
}

static int status_of(const struct visit *self, const struct error *err)
{
    if (err->kind == ERR_GONE)
        return self->route->kind == PLANE_CONTROL ? 404 : 502;
    /* Older SDKs show the text of an interpreter's 404 only, and this text says what to install. */
    if (self->route->kind == PLANE_INTERPRETER && err->kind == ERR_INVALID && strstr(err->code, "language"))
        return 404;
    return strcmp(err->code, "disk_full") == 0 ? 507 : error_http_status(err);
}

void plane_refuse(struct visit *self, const struct error *err)
{
    int status = status_of(self, err);
    if (self->route->kind == PLANE_RPC_STREAM && err->kind != ERR_GONE) {
        send_frame(self, FRAME_END_OF_STREAM, json_pack("{so}", "error", connect_error(err)));
        http_stream_end(self->request);
        return;
    }
    /* A stream that ended cleanly would be taken for a success. */
    if (http_has_replied(self->request)) {
        http_abort(self->request);
        return;
    }
    if (err->retry_after_s > 0) {
        auto_free char *seconds = xasprintf("%d", err->retry_after_s);
        http_add_header(self->request, "Retry-After", seconds);
    }
    struct error shown = *err;
    if (status == 502 && strcmp(err->code, "sandbox_paused") == 0)
        error_set(&shown, ERR_GONE, NOT_FOUND " running: it is paused, and connect() resumes it");
    else if (status == 502)
        error_wrap(&shown, NOT_FOUND);
    if (status != 502 && self->route->kind == PLANE_RPC)
        visit_reply(self, connect_code_of(err).status, connect_error(err));
    else if (status != 502 && self->route->kind == PLANE_INTERPRETER)
        http_reply(self->request, status, "text/plain; charset=utf-8", err->message, strlen(err->message));
    else
        visit_reply(self, status, numbered_error(status, &shown));
}

void plane_answer(struct visit *self, const json_t *reply)
{
    (void)reply;
    if (self->route->kind == PLANE_RPC)
        visit_reply(self, 200, json_object());
    else
        visit_reply(self, 204, NULL);
}

bool plane_refuse_if_ended(struct visit *self)
{
    bool ended = credentials_have_lapsed(self->chain.broker, &self->pass);
    if (ended)
        visit_refuse_with(self, ERR_GONE, "it has ended");
    return ended;
}

json_t *plane_parse_body(const struct visit *visit, const char *data, size_t size, struct error *err)
{
    if (visit->route->kind == PLANE_RPC_STREAM) {
        struct frame frame;
        if (frame_parse(data, size, size, &frame) != FRAME_WHOLE || frame.flags != 0 || frame.total_size != size) {
            error_set(err, ERR_INVALID, "the body must be one uncompressed Connect frame of JSON");
            return NULL;
        }
        data = frame.data;
        size = frame.size;
    }
    json_auto_t *body = size == 0 ? json_object() : json_parse_request(data, size, err);
    if (!body)
        return NULL;
    if (json_is_null(body))
        return json_object();
    if (!json_is_object(body)) {
        error_set(err, ERR_INVALID, "the body must be a JSON object");
        return NULL;
    }
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe (body, next, key, value)
        if (json_is_null(value))
            json_object_del(body, key);
    return take_ptr(&body);
}

json_t *plane_timeout_s(const struct visit *self)
{
    const long long longest_ms = 30LL * 24 * 3600 * 1000;
    const char *header = http_header(self->request, "Connect-Timeout-Ms");
    long long timeout_ms = header ? strtoll(header, NULL, 10) : 0;
    return timeout_ms > 0 && timeout_ms <= longest_ms ? json_real((double)timeout_ms / 1000) : NULL;
}
