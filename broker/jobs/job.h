/* job.h: one plan carried out: the compile stage, then each case in turn, in a fresh jail that holds what the compiler
 * left. Loop thread only. */
#pragma once

#include "broker/jobs/job_plan.h"

struct broker;
struct compiler;
struct job;
struct templates;

/* What all jobs share. */
struct job_host {
    struct broker *broker;
    struct compiler *compiler;
    struct templates *templates; /* NULL if Python starts cold. */
};

/* None runs inside a job_* call, and only `done` may destroy the job. */
struct job_listener {
    /* The program's output as it comes, unless the job has `cases`; `stream` is "stdout" or "stderr". */
    void (*text)(void *arg, const char *stream, const char *text, size_t size);
    /* What each stage used, even if the job then fails. */
    void (*used)(void *arg, int64_t cpu_ms, double memory_mb);
    void (*judged)(void *arg, size_t index, const json_t *result);
    /* Once, unless the job is destroyed first, with either the reply of run_job (owned) or `err`. */
    void (*done)(void *arg, json_t *reply, const struct error *err);
};

/* `host`, `key_id`, `plan` and `listener` must outlive the job. */
struct job *job_start(const struct job_host *host, const char *key_id, const struct job_plan *plan,
                      const struct job_listener *listener, void *arg);
/* Kills what runs. `done` follows as usual; with `cases` it gets 409 cancelled, since no verdict would be true. */
void job_kill(struct job *self);
/* Discards the jails. Safe to repeat, and inside `done`. */
void job_destroy(struct job **self);
