/* job.h: one plan carried out in a jail of its own: files, compile stage, program. Loop thread only. */
#pragma once

#include "broker/jobs/job_plan.h"

struct broker;
struct job;

/* Neither runs inside a job_* call. */
struct job_listener {
    /* Optional. The program's output as it comes; `stream` is "stdout" or "stderr". Must not destroy the job. */
    void (*text)(void *arg, const char *stream, const char *text, size_t size);
    /* Once, unless the job is destroyed first, with either the reply of run_job (owned) or `err`. */
    void (*done)(void *arg, json_t *reply, const struct error *err);
};

/* `plan` and `listener` must outlive the job. On NULL, no callback runs. */
struct job *job_start(struct broker *broker, const struct job_plan *plan, const struct job_listener *listener,
                      void *arg, struct error *err);
/* Kills what runs; `done` follows as usual. */
void job_kill(struct job *self);
/* Discards the jail. Safe to repeat, and inside `done`. */
void job_destroy(struct job **self);
