/* habits.h: for a key whose recent sandboxes began in another language than Python, one more pooled sandbox, with those
 * kernels started. No other key gets it, so none can tell from its sandbox what others run. */
#pragma once

#include "broker/sandboxes/sandbox.h"

struct habits;

struct habits *habits_new(struct broker *broker);
/* Forgets every habit, unless nothing changes. The ready sandboxes have `profile`, and also start the array
 * `languages`, which are no habit, since the common pool has them. With `max_keys` 0, none is learned. */
void habits_configure(struct habits *self, const struct profile *profile, const json_t *languages, size_t max_keys);
/* Ends that key's ready sandbox, or with NULL every key's. The second also learns no more. */
void habits_forget(struct habits *self, const char *key_id);
void habits_stop(struct habits *self);
/* As pool_destroy. Call habits_stop first. */
void habits_destroy(struct habits **self);

/* A sandbox of that key, which a pool could have supplied, has made its first context in `language`. */
void habits_note(struct habits *self, const char *key_id, const char *language);
/* The key's ready sandbox, with its reference, or NULL. */
struct sandbox *habits_take(struct habits *self, const char *key_id);
/* How many have started all their kernels. */
size_t habits_ready_count(const struct habits *self);
