/* outcome.h: how a run ended. The collector fills in the output, the cell what the context knows, and the operation
 * what the call knows. A new field of the reply is a member here and a line in run_outcome_json. */
#pragma once

#include "base/notices.h"

#include <stdint.h>

/* Zeroed, it is empty. It owns what it points to. */
struct run_outcome {
    json_t *results, *stdout_text, *stderr_text;
    json_t *display_updates; /* NULL unless they were asked for. */
    json_t *error;           /* {name, value, traceback, source}, or NULL. */
    bool error_is_ours;      /* The broker's, such as a timeout, and not the code's. */
    json_t *execution_count; /* NULL if the kernel gave none. */
    bool truncated;
    struct notices notices;

    int64_t generation;
    bool timed_out, state_lost;
    json_t *restored; /* {cause, lost} if the context has just come back from a save, or NULL. */

    char *context_id;
    uint64_t duration_ms;
};

/* A new reply. Its notices are left to the caller, who may have more. */
json_t *run_outcome_json(const struct run_outcome *self);
void run_outcome_free(struct run_outcome *self);
