/* scoring.h: a case's verdict, and what a job's cases add up to. */
#pragma once

#include "broker/jobs/job_plan.h"

#define VERDICT_NAMES                                                                                                  \
    "accepted", "wrong_answer", "runtime_error", "time_limit", "memory_limit", "output_limit", "compile_error"

/* Whether two outputs are the same but for space at the end of a line or of the whole. */
bool outputs_match(const char *a, size_t a_size, const char *b, size_t b_size);

/* `run` is the case's JobStage, with all of its stdout. `expected` is a string, or NULL to accept any output. */
const char *verdict_for(const json_t *run, const struct stage_limits *limits, const json_t *expected);
bool case_is_accepted(const json_t *judged);

/* A new reply from the judged `cases`, which it holds: the fields of the first that was not accepted, or else of the
 * last, with the time of all and the memory of the largest. */
json_t *score_of(json_t *cases);
