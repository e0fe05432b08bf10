/* job_plan.h: a job's request and its language's row, turned into files, limits and commands. Touches no file or
 * process. A job has a compile stage or none, and then one stage for each case; without `cases` it has one case. */
#pragma once

#include "base/string_list.h"
#include "broker/jobs/file_set.h"
#include "broker/sandboxes/profile.h"

#define JOB_DEFAULT_TIMEOUT_S 50
#define JOB_BUILT_PROGRAM "/tmp/program"
/* Where a compiler looks for its precompiled header. */
#define JOB_HEADERS_INSIDE "/opt/cellblock/headers"

struct stage_limits {
    uint64_t wall_ms;
    uint64_t cpu_ms;  /* 0 means none. */
    int64_t stack_mb; /* 0 means the broker's own. */
    struct sandbox_limits jail;
};

/* What one stage runs. It owns all but `profile` and `row`. */
struct stage_plan {
    const struct profile *profile;
    const json_t *row;
    struct strings *commands;
    size_t command_count;
    struct strings env;
    json_t *input; /* A string, or NULL. */
    bool input_is_file;
    struct stage_limits limits;
    size_t output_limit;
    bool overflow_kills[2]; /* By enum output_stream: in place of keeping the head and the tail of the rest. */
};

/* Start from a zeroed struct with `profile` and `row` set. Those two are borrowed. */
struct job_plan {
    const struct profile *profile;
    const json_t *row;
    json_t *settings; /* The config file's section "jobs", as it was when the request was checked against it. */
    json_t *args;
    struct file_set *files;
    struct sandbox_limits largest; /* What the job holds at most. */
    bool wants_header;             /* Its sources name the header that the row has precompiled. */
};

/* `args` are those of run_job, already checked against its fields. Needs job_plan_free even on failure. */
MUST_USE int job_plan_read(struct job_plan *self, const json_t *settings, const json_t *args, struct error *err);
void job_plan_free(struct job_plan *self);

bool job_plan_compiles(const struct job_plan *self);
/* Whether the request has `cases`. */
bool job_plan_is_scored(const struct job_plan *self);
size_t job_plan_case_count(const struct job_plan *self);
/* The request's entry, or NULL. */
const json_t *job_plan_case_at(const struct job_plan *self, size_t index);

/* A case's commands are made when it is due: a thousand cases may share a megabyte of arguments. */
struct stage_plan stage_plan_for_case(const struct job_plan *job, size_t index);
struct stage_plan stage_plan_for_compiling(const struct job_plan *job);
/* The row's compile commands, with `flags`, on the one file `source`. */
struct stage_plan stage_plan_for_header(const struct profile *profile, const json_t *row, const char *source,
                                        json_t *flags);
/* The row's version probe. */
struct stage_plan stage_plan_for_probe(const struct profile *profile, const json_t *row);
void stage_plan_free(struct stage_plan *self);
