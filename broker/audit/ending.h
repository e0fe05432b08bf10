/* ending.h: how a run ended, in the words of its audit record, read from its reply. Pure. */
#pragma once

#include <jansson.h>

/* Every `outcome` that a record can have. Ends with NULL. */
extern const char *const ending_outcomes[];

/* A literal: ok, error, timed_out, out_of_memory or killed. */
const char *ending_outcome(const json_t *reply);
/* Sets `outcome`, and those of `error_name`, `exit_code`, `signal`, `limit`, `stage` and `verdicts` that apply. */
void ending_describe(json_t *facts, const json_t *reply);
