/* call.h: one use of an operation, as a door sees it. Every door goes through here, so arguments, ownership, policy,
 * retries and audit are handled once. Handlers use handler.h. Loop thread only. */
#pragma once

#include "broker/calls/operation.h"
#include "jmsg/message.h"

#include <stdint.h>

struct broker;
struct frontend_cell;
struct principal;

/* Where a call's results go. Embed it in the door's own state. No callback runs inside a call_* function of this
 * header. Every pointer is borrowed for the callback, and JSON must not be changed: it may be shared. */
struct sink {
    /* Optional. {type, ...} while the call runs; ignore unknown types.
     *   accepted {run_id?}       the checks have passed, and the work is queued or started
     *   started {execution_count} or, for a command, {pid}
     *   stdout, stderr {text}    valid UTF-8, uncut: a door that cannot keep up must skip, not hoard
     *   result {result}          a rich result, before any later clear or update
     *   download {size?, name?}  raw bytes follow; a file adds version (an ETag), file_size and any range_start */
    void (*event)(struct sink *self, const json_t *event);
    /* Optional. The content of an OP_DOWNLOADS operation; without this callback it answers in JSON. */
    void (*bytes)(struct sink *self, const char *data, size_t size);
    /* For uploads: the handler takes bytes (again). The first one comes only after all checks have passed. */
    void (*wants_upload)(struct sink *self);
    /* Exactly once, unless the door left first; the call is gone afterwards. Either `err` is set, or `status` and
     * `reply` are (`reply` is NULL for 204 and after raw bytes). */
    void (*done)(struct sink *self, int status, const json_t *reply, const struct error *err);
    /* Only for follow_context: a kernel's message, as it is. */
    void (*message)(struct sink *self, enum jmsg_channel channel, struct jmsg *message);
};

struct call_request {
    const struct operation *operation;
    struct principal *principal;    /* The call takes its own reference. */
    json_t *args;                   /* An object. The call takes its own reference and may change it. */
    const char *door;               /* A literal for the logs and the audit: "rest", "mcp", "jupyter", "cli"... */
    const char *request_id;         /* Optional; one is made if absent. */
    const char *idempotency_key;    /* Optional. */
    bool uploads;                   /* The content comes through call_upload. */
    int64_t upload_size;            /* With `uploads`: the announced size, or -1. */
    struct frontend_cell *frontend; /* Set when a run comes from an attached frontend; copied. */
};

/* Never fails: a refusal arrives through `done`. The pointer is valid until `done` or call_leave. */
struct call *call_start(struct broker *broker, const struct call_request *request, struct sink *sink);

/* The client has gone or cancelled: the sink is never used again. The work is interrupted, unless the call has an
 * idempotency key. Allowed inside the sink's callbacks, except `done`. */
void call_leave(struct call *self);

/* After `wants_upload`: hands over bytes, which are copied. On false, send no more until the next `wants_upload`. */
bool call_upload(struct call *self, const char *data, size_t size);
void call_upload_end(struct call *self);

/* Back-pressure. Downloads and processes stop sending while paused. A run stops its streams, but not its results. */
void call_set_paused(struct call *self, bool paused);
