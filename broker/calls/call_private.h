/* call_private.h: what call.c (talking to doors and handlers) and admission.c (the checks in between) share. */
#pragma once

#include "base/list.h"
#include "broker/calls/calls.h"
#include "broker/calls/handler.h"
#include "broker/calls/retries.h"
#include "broker/sandboxes/sandbox.h"

struct calls {
    struct broker *broker;
    struct list all, due;
    struct timer *turn;
    size_t count;
    bool refusing_code;
    struct retries *retries;
};

enum stage {
    STAGE_NEW,
    STAGE_WAITING,   /* For an approval, a sandbox or an earlier call with its idempotency key: it can end at once. */
    STAGE_STORING,   /* For the store, which always calls back. */
    STAGE_RUNNING,   /* The handler has it. */
    STAGE_RECORDING, /* The handler is done, and the audit log is not. */
    STAGE_ENDED,
};

/* What is to be done on the next turn of the loop, so that no callback runs inside its cause. */
enum chore {
    CHORE_ADMIT = 1 << 0,
    CHORE_CANCEL = 1 << 1,
    CHORE_RESUME = 1 << 2,
    CHORE_WANT_UPLOAD = 1 << 3,
    CHORE_ANSWER = 1 << 4,
};

struct call_private {
    struct call call;
    struct list link, due_link;
    enum stage stage;
    unsigned chores;
    bool cancelled, in_background;
    struct sink *sink;

    char *request_id, *idempotency_key, *agent_id;
    char sandbox_id[SANDBOX_ID_SIZE];
    uint64_t arrived_us, cpu_before_us;

    struct retry *retry; /* Set while this call is the one that others with its key wait for. */
    struct retry_waiter waiter;
    struct approval *approval;
    struct sandbox_observer sandbox_observer;
    struct audit_run *audit_run;

    struct answer answer;
};

static inline struct call_private *private_of(const struct call *call)
{
    return container_of((struct call *)call, struct call_private, call);
}

static inline void call_drop_sandbox(struct call *call)
{
    if (call->operation->flags & OP_OBSERVES)
        sandbox_unref(&call->sandbox);
    else
        sandbox_release(&call->sandbox);
}

/* admission.c: takes a new call through its checks to its handler, or ends it. */
void admission_begin(struct call_private *self);
/* Ends a cancelled call that its handler has not seen, and that no callback of the store awaits. */
void admission_give_up(struct call_private *self);
/* Records the end of a call, then passes it to call_conclude. */
void admission_record_end(struct call_private *self);

/* call.c: `answer` is final; the sink gets it on the next turn. */
void call_conclude(struct call_private *self);
