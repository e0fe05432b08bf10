/* handler.h: a call as its operation's handler sees it. By then the arguments are valid, defaults are filled in, the
 * policy has agreed and the target is resolved. */
#pragma once

#include "broker/calls/call.h"

#define RUN_ID_SIZE 33

struct sandbox;
struct context;

/* What the handler wants to hear about. All are optional, and none runs after call_reply or call_fail, or
 * inside a function of this header. */
struct call_hooks {
    /* Nobody waits any more: stop the work, then end the call as usual. */
    void (*cancel)(struct call *call);
    /* Return false to hold the door off until call_want_upload. */
    bool (*upload)(struct call *call, const char *data, size_t size);
    void (*upload_end)(struct call *call);
    /* call->paused has turned false. */
    void (*resume)(struct call *call);
    /* A literal while the work has not begun, for want of its turn: "context" or "job_queue". Otherwise NULL. */
    const char *(*waits_for)(const struct call *call);
};

struct call {
    struct broker *broker;
    const struct operation *operation;
    struct principal *principal;
    const char *door;
    json_t *args;
    uint64_t arrived_ms; /* On clock_monotonic_ms. Timeouts count from here, less any wait for approval or waking. */
    char run_id[RUN_ID_SIZE]; /* For OP_RUNS_CODE. */
    bool uploads;
    int64_t upload_size;
    bool takes_bytes; /* The sink accepts call_send_bytes. */
    bool paused;
    struct frontend_cell *frontend;

    /* Referenced until the call ends, which also holds off the idle clock. It can still end: see sandbox.h. */
    struct sandbox *sandbox;
    struct context *context; /* Valid only until the handler returns. NULL while the sandbox sleeps. */
    json_t *ended_sandbox;

    /* The handler's own. */
    const struct call_hooks *hooks;
    void *state;
    /* For the receipt. The table measures the sandbox, unless the handler sets these (they start at -1). */
    int64_t cpu_ms, memory_bytes;
};

/* These end the call: do not touch it afterwards. They steal `reply`, which may be NULL for a 204. */
void call_reply(struct call *self, json_t *reply);
void call_reply_status(struct call *self, int status, json_t *reply);
void call_fail(struct call *self, const struct error *err);
PRINTF_LIKE(3, 4) void call_refuse(struct call *self, enum error_kind kind, const char *format, ...);

/* Who the caller says it is, or NULL. */
const char *call_agent_id(const struct call *self);
/* Whether its client has gone and no retry can fetch the reply, which nobody will then read. */
bool call_is_abandoned(const struct call *self);
/* Whether anyone takes events, so that building them can be skipped. */
bool call_has_listener(const struct call *self);
/* Steals `event`. The table itself sends `accepted`, once the handler has returned without ending the call. */
void call_emit(struct call *self, json_t *event);
/* Emits {type, text}. */
void call_emit_text(struct call *self, const char *type, const char *text, size_t size);
void call_send_bytes(struct call *self, const char *data, size_t size);
void call_send_message(struct call *self, enum jmsg_channel channel, struct jmsg *message);
void call_want_upload(struct call *self);
/* Puts what the call has changed into the audit log. Steals `details`. */
void call_record_action(struct call *self, json_t *details);

/* Answers the door now, with 202 and `reply` (stolen), while the call goes on. Its later call_reply or call_fail
 * reaches only the audit log. */
void call_go_background(struct call *self, json_t *reply);
/* The same, and from now on its events and its end go to `heir`. */
void call_hand_over(struct call *self, json_t *reply, struct sink *heir);
/* Whether that has been done. */
bool call_is_in_background(const struct call *self);
/* Has the `cancel` hook run, while the sink still gets the end. */
void call_cancel(struct call *self);
