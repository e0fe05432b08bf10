/* skipping.h: leaving output out while its reader is far behind, since a cell cannot be made to wait. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct skipping {
    /* It skips once more than `start_bytes` are unsent, until they are down to `resume_bytes`. */
    size_t start_bytes, resume_bytes;
    bool active;
    json_int_t stdout_bytes, stderr_bytes, results; /* Left out, and not yet reported. */
};

/* Whether the next piece of output is to be left out. */
bool skipping_applies(struct skipping *self, size_t unsent_bytes);
/* The same for a call's event, which is then counted. Only stdout, stderr and results are ever left out. */
bool skipping_takes(struct skipping *self, size_t unsent_bytes, const json_t *event);
/* A new {type: "skipped", stdout_bytes, stderr_bytes, results}, or NULL if there is nothing to report. */
json_t *skipping_report(struct skipping *self);
