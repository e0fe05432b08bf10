/* language_probes.h: which installed languages really run, found by trying each in a sandbox: its version probe, and
 * its kernel. Nothing is tried until someone asks, and what worked is remembered. Loop thread only. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

struct broker;
struct language_probes;
struct profile;

struct language_query {
    const struct profile *profile;
    const char *language; /* A canonical name, or NULL for all. Must outlive the query. */
    bool jobs_only;       /* Leaves kernels untried and unlisted. */
};

/* Either `languages`, an owned array of {name, version, aliases, stateful, jobs, compiled} in name order, or `err`. */
typedef void language_list_fn(void *arg, json_t *languages, const struct error *err);

struct language_probes *language_probes_new(struct broker *broker);
/* Waiting queries fail with 503. */
void language_probes_destroy(struct language_probes **self);

/* `done` runs exactly once: inside this call if all is known already. */
void language_probes_list(struct language_probes *self, const struct language_query *query, language_list_fn *done,
                          void *arg);
