/* retries.h: Idempotency-Key. The same key and arguments join the running call, or replay its answer for a day.
 * A refusal is not kept, since nothing was done: the key can be tried again.
 * The keys outlast the broker and the answers do not, so after a restart a key that was used gets a 410. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "broker/calls/retry_log.h"

#include <jansson.h>

struct budget;
struct retries;
struct retry;

/* How a call ended. */
struct answer {
    int status;
    json_t *reply;
    struct error error; /* Its kind is ERR_NONE on success. */
    bool took_effect;   /* Despite the error. */
};

static inline const struct error *answer_error(const struct answer *self)
{
    return self->error.kind == ERR_NONE ? NULL : &self->error;
}

struct retry_request {
    const char *key_id, *idempotency_key, *operation;
    const json_t *args;
};

/* Stop waiting with list_remove(&waiter->link). */
struct retry_waiter {
    struct list link;
    void (*answered)(struct retry_waiter *self, const struct answer *answer);
};

/* Past `max_reply_bytes` or the budget, the oldest replies are dropped, and retries of them get a 410. */
struct retries *retries_new(struct store *store, struct budget *budget, size_t max_reply_bytes);
/* Ends the calls that earlier brokers left unfinished. Blocks, so it is for start-up. */
MUST_USE int retries_recall(struct retries *self, struct error *err);
void retries_destroy(struct retries **self);

/* A key that is not in memory gives a handle, which needs one retry_settle. Otherwise `waiter` is answered, now or
 * later. */
struct retry *retries_enter(struct retries *self, const struct retry_request *request, struct retry_waiter *waiter);
/* Comes next: `done` runs exactly once, with a refusal if the log has the key or cannot be read. */
void retry_check(struct retry *self, retry_log_fn *done, void *arg);
/* Writes the key down, which must be done before the call takes effect. `done` runs exactly once. */
void retry_record(struct retry *self, bool synced, retry_log_fn *done, void *arg);
void retry_settle(struct retry *self, const struct answer *answer);

/* For a cancellation that overtook its call: if the key is still unused, whatever comes with it is refused. */
void retries_forestall(struct retries *self, const char *key_id, const char *idempotency_key);
