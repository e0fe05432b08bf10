/* transcript.h: the code and output behind a receipt's hashes, kept only if the operator asks for it.
 * The functions that take a database are for the store's thread, inside a transaction. */
#pragma once

#include "broker/store/database.h"

struct transcript_limits {
    int64_t keep_us;
    size_t part_bytes;   /* Of one call's input, and of its output. */
    int64_t total_bytes; /* Of all that are kept. */
};

/* A new object that shares nothing with `args`: {code, files, args}. It leaves out what may hold a secret. */
json_t *transcript_input(const json_t *args);
/* A new object that stands for the output of a call that was refused, or that failed before it had a reply. */
json_t *transcript_of_failure(const struct error *failure);

/* `facts` is the call's record so far. Each returns how many bytes it wrote, or -1. */
MUST_USE int64_t transcript_begin(struct database *database, const json_t *facts, json_t *input,
                                  const struct transcript_limits *limits, struct error *err);
MUST_USE int64_t transcript_finish(struct database *database, const char *run_id, const json_t *reply,
                                   const struct transcript_limits *limits, struct error *err);

/* Sets `*out` to a new object and returns 1, or returns 0 if none is kept. A NULL `key_id` means any key's. */
MUST_USE int transcript_read(struct database *database, const char *run_id, const char *key_id, int64_t keep_us,
                             json_t **out, struct error *err);
/* Removes a bounded number of those that are past a limit. Returns 1 if more may be due. */
MUST_USE int transcripts_prune(struct database *database, const struct transcript_limits *limits, struct error *err);

/* Whether `transcript`, as transcript_read gave it, is what a receipt's `record` hashed. Pure. */
MUST_USE int transcript_verify(const json_t *transcript, const json_t *record, struct error *err);
