/* exchange.h: an HTTP request that is answered by calls to operations, one at a time. It checks the key, moves
 * uploads and downloads with back-pressure, and leaves the call when the client hangs up. Loop thread only.
 *
 *     struct execution { struct exchange exchange; ... };
 *
 *     struct execution *self = xnew(struct execution);
 *     exchange_begin(&self->exchange, broker, request, "piston", &hooks);
 *     if (exchange_authenticate(&self->exchange, http_api_key(request)))
 *         http_read_json(request, 0);      // hooks.json then calls exchange_call, and hooks.done replies
 */
#pragma once

#include "broker/calls/call.h"
#include "broker/http/request.h"

struct exchange;

/* Only `release` is required. JSON is borrowed. */
struct exchange_hooks {
    /* As in struct http_hooks. */
    void (*json)(struct exchange *self, json_t *body);
    void (*content)(struct exchange *self, const char *data, size_t size);
    /* For a door that decodes an upload itself and feeds call_upload. The default passes the body on as it is. */
    bool (*chunk)(struct exchange *self, const char *data, size_t size);
    void (*chunks_ended)(struct exchange *self);
    /* The default is http_read_stream. */
    void (*wants_upload)(struct exchange *self);
    /* See struct sink. A `download` event begins the reply, as application/octet-stream, unless this hook does. */
    void (*event)(struct exchange *self, const json_t *event);
    /* The call succeeded; this may start another. The default sends `reply` with `status`, or ends a download. */
    void (*done)(struct exchange *self, int status, const json_t *reply);
    /* The default is http_refuse. */
    void (*failed)(struct exchange *self, const struct error *err);
    /* After the call has been unpaused, when the streamed reply's queue is empty. */
    void (*drained)(struct exchange *self);
    /* The request is over, and any call has been left: free the door's state. */
    void (*release)(struct exchange *self);
};

struct exchange {
    struct broker *broker;
    struct http_request *request;
    struct principal *principal; /* An owned reference. A door with tokens of its own sets it itself. */
    struct call *call;           /* NULL between calls. */

    const char *door;
    const struct exchange_hooks *hooks;
    struct sink sink;
};

struct exchange_options {
    const char *idempotency_key;
    bool uploads;        /* The content comes from the request's body. */
    int64_t upload_size; /* With `uploads`: usually http_body_size. */
    bool downloads;      /* Raw bytes become the reply's body. */
};

/* Takes over the request's hooks. `door` is a literal for the logs and the audit. */
void exchange_begin(struct exchange *self, struct broker *broker, struct http_request *request, const char *door,
                    const struct exchange_hooks *hooks);
/* Sets `principal` from `key`, which may be NULL. On false the request has been refused. */
MUST_USE bool exchange_authenticate(struct exchange *self, const char *key);
/* Starts the named operation, which must exist. Steals `args`. `options` may be NULL. */
void exchange_call(struct exchange *self, const char *operation, json_t *args, const struct exchange_options *options);
/* Pauses the call until the streamed reply has drained, if its queue is full. Returns whether it is full. */
bool exchange_hold_if_full(struct exchange *self);
