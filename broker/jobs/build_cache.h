/* build_cache.h: what successful compiles left, in memory, for an hour at most. Each API key has a shelf with a
 * bound of its own, so none can tell from its hits and misses what another compiles. Loop thread only. */
#pragma once

#include "base/crypto.h"
#include "broker/jobs/job_plan.h"

struct build_cache;

struct build {
    struct file_set *files;
    json_t *reply; /* The compile stage's. */
};

/* Covers all that a request can change about a compile. */
void build_digest(char out[SHA256_HEX_SIZE], const struct stage_plan *plan, const struct file_set *files);

/* `max_bytes` is for each shelf, whose least recently used go first. */
struct build_cache *build_cache_new(size_t max_bytes);
void build_cache_destroy(struct build_cache **self);

/* NULL if there is none. Valid until the next call. */
const struct build *build_cache_find(struct build_cache *self, const char *key_id, const char *digest);
/* Takes references of its own, unless the build would fill more than half of a shelf. */
void build_cache_add(struct build_cache *self, const char *key_id, const char *digest, struct build build);
