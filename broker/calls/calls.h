/* calls.h: all the calls in flight on one broker. */
#pragma once

#include "base/events.h"
#include "base/schema.h"

struct broker;
struct calls;
struct principal;

/* The config section "requests". */
extern const struct field request_settings[];

struct calls *calls_new(struct broker *broker);
/* Takes up the Idempotency-Keys of earlier brokers. Blocks, so it is for start-up. */
MUST_USE int calls_recall(struct calls *self, struct error *err);
/* Call it once calls_count is 0. */
void calls_destroy(struct calls **self);

size_t calls_count(const struct calls *self);
/* Those that run code or move a file for a client that is, or may come back, waiting. */
size_t calls_awaited(const struct calls *self);
/* A new array of {request_id, run_id, key_id, operation, sandbox_id, waits_for, waited_ms, approval}, oldest first.
 * A NULL `key_id` lists every key's. */
json_t *calls_waiting(const struct calls *self, const char *key_id);
size_t calls_count_waiting(const struct calls *self, const char *waits_for);
/* If that run waits for approval, adds `approval` and a notice to `reply`. */
void calls_explain_wait(const struct calls *self, const char *run_id, json_t *reply);
/* From now on, calls that would run code get a 503. */
void calls_refuse_code(struct calls *self);
/* Cancels the calls of `caller`, or all of them if it is NULL, whether or not their clients have left. */
void calls_cancel_all(struct calls *self, const struct principal *caller);
/* Those of the keys that have left the config file. */
void calls_cancel_withdrawn(struct calls *self);
/* Only those that run code. */
void calls_cancel_code(struct broker *broker, const struct principal *caller);
/* Cancels the call of `caller` that has this key, even if it is still to come. */
void calls_cancel_keyed(struct calls *self, const struct principal *caller, const char *idempotency_key);
