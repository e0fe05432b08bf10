/* retry_log.h: the Idempotency-Keys in the state database, so that the next broker does not run their calls again.
 * It holds hashes and times, and no reply: those may hold secrets, or the output of a sandbox that is not durable. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct store;

typedef void retry_log_fn(void *arg, const struct error *err);

/* `done` runs exactly once. A `synced` entry survives a power cut. */
void retry_log_begin(struct store *store, const char *name, const char *fingerprint, bool synced, retry_log_fn *done,
                     void *arg);

/* If one of these fails, the key only stays for longer, or counts as cut short. */
void retry_log_finish(struct store *store, const char *name, int64_t ended_us);
void retry_log_remove(struct store *store, const char *name);
void retry_log_remove_until(struct store *store, int64_t ended_us);

/* A new [{name, fingerprint, ended_us, finished}], oldest first. Calls that an earlier broker left unfinished end now.
 * Blocks, so it is for start-up. */
json_t *retry_log_read(struct store *store, struct error *err);
