/* retries.h: Idempotency-Key. The same key and arguments join the running call, or replay its answer for a day.
 * A refusal is not kept, since nothing was done: the key can be tried again. */
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <jansson.h>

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

/* Past `max_reply_bytes`, the oldest replies are dropped, and retries of them get a 410. */
struct retries *retries_new(size_t max_reply_bytes);
void retries_destroy(struct retries **self);

/* A first use gives a handle, which needs one retry_settle. Otherwise `waiter` is answered, now or later. */
struct retry *retries_enter(struct retries *self, const struct retry_request *request, struct retry_waiter *waiter);
void retry_settle(struct retry *self, const struct answer *answer);
