#include "broker/doors/visit.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define READ_LATE_BYTES ((size_t)64 << 20)
#define READ_LATE_MS (24 * 3600 * 1000)

void visit_reply(struct visit *self, int status, json_t *reply)
{
    http_reply_json(self->request, status, reply);
    json_decref(reply);
}

void visit_refuse(struct visit *self, const struct error *err)
{
    if (self->refused)
        return;
    self->refused = true;
    if (self->door->refuse)
        self->door->refuse(self, err);
    else
        http_refuse(self->request, err);
}

void visit_refuse_with(struct visit *self, enum error_kind kind, const char *format, ...)
{
    struct error err;
    char message[sizeof err.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(&err, kind, "%s", message);
    visit_refuse(self, &err);
}

static void on_json(void *arg, json_t *body)
{
    struct visit *self = arg;
    self->body = json_incref(body);
    self->after_body(self);
}

void visit_read_json(struct visit *self, visit_fn *next)
{
    self->after_body = next;
    const struct operation *operation = self->route ? self->route->operation : NULL;
    http_read_json(self->request, operation ? operation->body_bytes : 0);
}

static void on_content(void *arg, const char *data, size_t size)
{
    struct visit *self = arg;
    struct error err;
    self->body = self->door->parse_body(self, data, size, &err);
    if (self->body)
        self->route->handle(self);
    else
        visit_refuse(self, &err);
}

static bool on_chunk(void *arg, const char *data, size_t size)
{
    struct visit *self = arg;
    if (self->reader)
        return !self->refused && self->reader->chunk(self, data, size);
    return !self->chain.call || call_upload(self->chain.call, data, size);
}

static void on_chunks_ended(void *arg)
{
    struct visit *self = arg;
    if (self->reader && !self->refused)
        self->reader->ended(self);
    else if (!self->reader && self->chain.call)
        call_upload_end(self->chain.call);
}

static void on_drained(void *arg)
{
    struct visit *self = arg;
    self->stalled_at_ms = 0;
    if (self->chain.call)
        call_set_paused(self->chain.call, false);
    if (self->step.drained && !self->refused)
        self->step.drained(self);
}

static bool on_stalled(void *arg)
{
    struct visit *self = arg;
    if (!self->step.is_read_late || http_stream_queued(self->request) > READ_LATE_BYTES)
        return false;
    if (!self->stalled_at_ms)
        self->stalled_at_ms = clock_monotonic_ms();
    if (self->chain.call)
        call_set_paused(self->chain.call, false);
    return clock_monotonic_ms() - self->stalled_at_ms < READ_LATE_MS;
}

void visit_free(struct visit *self)
{
    if (self->state)
        self->free_state(self->state);
    chain_free(&self->chain);
    timer_destroy(&self->long_wait);
    json_decref(self->params);
    json_decref(self->body);
    json_decref(self->kept);
    free(self);
}

static void on_closed(void *arg)
{
    visit_free(arg);
}

struct visit *visit_new(struct broker *broker, struct http_request *request, const struct door *door, void *shared)
{
    static const struct http_hooks hooks = {
        .json = on_json,
        .content = on_content,
        .chunk = on_chunk,
        .chunks_ended = on_chunks_ended,
        .drained = on_drained,
        .stalled = on_stalled,
        .closed = on_closed,
    };
    struct visit *self = xnew(struct visit);
    *self = (struct visit){ .request = request, .door = door, .shared = shared, .params = json_object() };
    chain_init(&self->chain, broker, door->name, NULL, http_request_id(request));
    http_set_hooks(request, &hooks, self);
    return self;
}

bool visit_authenticate(struct visit *self, const char *key)
{
    struct error err;
    self->chain.principal = credentials_check_key(self->chain.broker, self->door->name, key, &err);
    if (!self->chain.principal)
        http_refuse(self->request, &err);
    return self->chain.principal;
}

static bool admit(struct visit *self)
{
    return self->door->admit ? self->door->admit(self) : visit_authenticate(self, http_api_key(self->request));
}

void visit_follow(struct visit *self, const struct route *route)
{
    self->route = route;
    if (!route->is_public && !admit(self))
        return;
    if (route->unsupported)
        visit_refuse_with(self, ERR_UNSUPPORTED, "%s", route->unsupported);
    else if (self->door->parse_body && !route->reads_own_body)
        http_read_all(self->request, 0);
    else
        route->handle(self);
}

void visit_hold_if_full(struct visit *self)
{
    size_t full_bytes = self->stalled_at_ms ? READ_LATE_BYTES : HTTP_QUEUE_FULL_BYTES;
    if (self->chain.call && http_stream_queued(self->request) > full_bytes)
        call_set_paused(self->chain.call, true);
}

void visit_open_lines(struct visit *self, int status, uint64_t interval_ms)
{
    static const char keepalive[] = "{\"type\":\"keepalive\"}\n";
    if (http_has_replied(self->request))
        return;
    http_stream_begin(self->request, status, "application/x-ndjson", -1);
    http_stream_keep_alive(self->request, keepalive, sizeof keepalive - 1, interval_ms);
}

static void on_event(struct sink *sink, const json_t *event)
{
    struct visit *self = container_of(sink, struct visit, chain.sink);
    const char *type = json_get_text(event, "type");
    if (self->step.event && !self->refused)
        self->step.event(self, type, event);
    if (self->step.downloads && strcmp(type, "download") == 0)
        http_stream_begin(self->request, 200, "application/octet-stream", json_get_integer(event, "size", -1));
}

static void on_bytes(struct sink *sink, const char *data, size_t size)
{
    struct visit *self = container_of(sink, struct visit, chain.sink);
    http_stream_write(self->request, data, size);
    visit_hold_if_full(self);
}

static void on_wants_upload(struct sink *sink)
{
    struct visit *self = container_of(sink, struct visit, chain.sink);
    if (!self->reader)
        http_read_stream(self->request);
    else if (!self->refused)
        self->reader->wants_upload(self);
}

static void on_done(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    struct visit *self = container_of(chain, struct visit, chain);
    self->status = status;
    if (err)
        http_leave_refusal_uncounted(self->request);
    if (self->refused)
        return;
    if (err)
        (self->step.failed ? self->step.failed : visit_refuse)(self, err);
    else if (self->step.done || self->door->answer)
        (self->step.done ? self->step.done : self->door->answer)(self, reply);
    else
        http_reply_json(self->request, status, reply);
}

static void on_long_wait(void *arg)
{
    struct visit *self = arg;
    if (self->step.long_wait && !http_has_replied(self->request))
        self->step.long_wait(self);
}

void visit_on_long_wait(struct visit *self, visit_fn *long_wait)
{
    self->step.long_wait = long_wait;
    if (self->long_wait)
        return;
    self->long_wait = timer_new(self->chain.broker->loop, on_long_wait, self);
    timer_start(self->long_wait, http_keep_alive_ms(self->request));
}

void visit_call(struct visit *self, const char *operation, json_t *args, struct step step)
{
    self->step = step;
    self->chain.sink.event = step.event || step.downloads ? on_event : NULL;
    self->chain.sink.bytes = step.downloads ? on_bytes : NULL;
    self->chain.sink.wants_upload = on_wants_upload;
    if (step.long_wait)
        visit_on_long_wait(self, step.long_wait);
    struct call_request request = {
        .args = args, .idempotency_key = step.idempotency_key, .uploads = step.uploads, .upload_size = step.upload_size
    };
    chain_start(&self->chain, operation, request, on_done);
}
