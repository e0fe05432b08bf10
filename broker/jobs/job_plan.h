/* job_plan.h: a job's request and its language's row, turned into files and commands. Touches no file or process. */
#pragma once

#include "base/string_list.h"
#include "broker/sandboxes/profile.h"
#include "sandbox/files/files.h"

struct stage_limits {
    uint64_t wall_ms;
    uint64_t cpu_ms; /* 0 means none. */
    int64_t memory_mb;
};

/* Start from a zeroed struct. It owns all but `profile` and `row`. */
struct job_plan {
    struct file_content *files;
    size_t file_count;
    struct strings *commands; /* Those of the compile stage, then the program's. */
    size_t command_count;
    struct strings env;
    json_t *input; /* A string, or NULL. */

    /* The caller sets these first. The jail starts with the memory of the first stage. */
    const struct profile *profile;
    const json_t *row;
    struct sandbox_limits jail_limits;
    struct stage_limits compile, run;
    size_t output_limit;
    bool overflow_kills; /* In place of keeping the head and the tail of the rest. */
};

/* `args` are those of run_job, already checked against its fields. Needs job_plan_free even on failure. */
MUST_USE int job_plan_program(struct job_plan *self, const json_t *args, struct error *err);
/* Runs the row's version probe. */
void job_plan_probe(struct job_plan *self);
void job_plan_free(struct job_plan *self);
