#include "broker/doors/exchange.h"

#include "base/json.h"
#include "broker/access/access.h"
#include "broker/audit/audit.h"
#include "broker/broker.h"

#include <assert.h>
#include <string.h>

static void on_json(void *arg, json_t *body)
{
    struct exchange *self = arg;
    self->hooks->json(self, body);
}

static void on_content(void *arg, const char *data, size_t size)
{
    struct exchange *self = arg;
    self->hooks->content(self, data, size);
}

static bool on_chunk(void *arg, const char *data, size_t size)
{
    struct exchange *self = arg;
    if (self->hooks->chunk)
        return self->hooks->chunk(self, data, size);
    return !self->call || call_upload(self->call, data, size);
}

static void on_chunks_ended(void *arg)
{
    struct exchange *self = arg;
    if (self->hooks->chunks_ended)
        self->hooks->chunks_ended(self);
    else if (self->call)
        call_upload_end(self->call);
}

static void on_drained(void *arg)
{
    struct exchange *self = arg;
    if (self->call)
        call_set_paused(self->call, false);
    if (self->hooks->drained)
        self->hooks->drained(self);
}

static void on_closed(void *arg)
{
    struct exchange *self = arg;
    if (self->call)
        call_leave(take_ptr(&self->call));
    principal_unref(&self->principal);
    self->hooks->release(self);
}

static const struct http_hooks request_hooks = {
    .json = on_json,
    .content = on_content,
    .chunk = on_chunk,
    .chunks_ended = on_chunks_ended,
    .drained = on_drained,
    .closed = on_closed,
};

static void on_event(struct sink *sink, const json_t *event)
{
    struct exchange *self = container_of(sink, struct exchange, sink);
    if (self->hooks->event)
        self->hooks->event(self, event);
    if (sink->bytes && strcmp(json_get_text(event, "type"), "download") == 0)
        http_stream_begin(self->request, 200, "application/octet-stream", json_get_integer(event, "size", -1));
}

static void on_bytes(struct sink *sink, const char *data, size_t size)
{
    struct exchange *self = container_of(sink, struct exchange, sink);
    http_stream_write(self->request, data, size);
    exchange_hold_if_full(self);
}

static void on_wants_upload(struct sink *sink)
{
    struct exchange *self = container_of(sink, struct exchange, sink);
    if (self->hooks->wants_upload)
        self->hooks->wants_upload(self);
    else
        http_read_stream(self->request);
}

static void on_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    struct exchange *self = container_of(sink, struct exchange, sink);
    self->call = NULL;
    if (err)
        http_leave_refusal_uncounted(self->request);
    if (err && self->hooks->failed)
        self->hooks->failed(self, err);
    else if (err)
        http_refuse(self->request, err);
    else if (self->hooks->done)
        self->hooks->done(self, status, reply);
    else if (http_has_replied(self->request))
        http_stream_end(self->request);
    else
        http_reply_json(self->request, status, reply);
}

void exchange_begin(struct exchange *self, struct broker *broker, struct http_request *request, const char *door,
                    const struct exchange_hooks *hooks)
{
    *self = (struct exchange){ .broker = broker, .request = request, .door = door, .hooks = hooks };
    http_set_hooks(request, &request_hooks, self);
}

bool exchange_authenticate(struct exchange *self, const char *key)
{
    struct error err;
    struct principal *principal = access_authenticate(self->broker->access, key, &err);
    if (!principal) {
        audit_refusal(self->broker->audit, &(struct audit_subject){ .door = self->door }, &err);
        http_refuse(self->request, &err);
        return false;
    }
    principal_unref(&self->principal);
    self->principal = principal_ref(principal);
    return true;
}

void exchange_call(struct exchange *self, const char *operation, json_t *args, const struct exchange_options *options)
{
    struct exchange_options chosen = options ? *options : (struct exchange_options){ 0 };
    struct call_request request = {
        .operation = operation_named(operation),
        .principal = self->principal,
        .args = args,
        .door = self->door,
        .request_id = http_request_id(self->request),
        .idempotency_key = chosen.idempotency_key,
        .uploads = chosen.uploads,
        .upload_size = chosen.upload_size,
    };
    assert(request.operation && !self->call);
    self->sink = (struct sink){
        .event = self->hooks->event || chosen.downloads ? on_event : NULL,
        .bytes = chosen.downloads ? on_bytes : NULL,
        .wants_upload = on_wants_upload,
        .done = on_done,
    };
    self->call = call_start(self->broker, &request, &self->sink);
    json_decref(args);
}

bool exchange_hold_if_full(struct exchange *self)
{
    bool full = http_stream_queued(self->request) > HTTP_QUEUE_FULL_BYTES;
    if (full && self->call)
        call_set_paused(self->call, true);
    return full;
}
