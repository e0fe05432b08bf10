/* retry_log.h: the Idempotency-Keys in the state database, so that no broker runs their calls again.
 * It holds hashes and times, and no reply: those may hold secrets, or the output of a sandbox that is not durable. */
#pragma once

#include "base/crypto.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define RETRY_KEEP_US (INT64_C(24) * 3600 * 1000000)

struct store;

struct retry_entry {
    char fingerprint[SHA256_HEX_SIZE]; /* Empty if the call was cancelled before it came. */
    bool finished;
};

typedef void retry_log_fn(void *arg, const struct error *err);
/* For an unknown key, both `entry` and `err` are NULL. */
typedef void retry_log_found_fn(void *arg, const struct retry_entry *entry, const struct error *err);

/* Calls that an earlier broker left unfinished end now. Blocks, so it is for start-up. */
MUST_USE int retry_log_open(struct store *store, struct error *err);

/* `done` runs exactly once. It sees every change that was asked for before. */
void retry_log_find(struct store *store, const char *name, retry_log_found_fn *done, void *arg);

/* `done` runs exactly once. A `synced` entry survives a power cut. */
void retry_log_begin(struct store *store, const char *name, const char *fingerprint, bool synced, retry_log_fn *done,
                     void *arg);

/* If one of these fails, the key only stays for longer, or counts as cut short. */
void retry_log_finish(struct store *store, const char *name);
void retry_log_remove(struct store *store, const char *name);
/* Removes the keys that are a day old, or have 100,000 newer ones. */
void retry_log_trim(struct store *store);

/* Adds an entry with no fingerprint, unless the key is known. */
void retry_log_forestall(struct store *store, const char *name);
