/* background.h: jobs whose caller did not wait, and their results, in memory, for the key to fetch. Loop thread only.
 */
#pragma once

#include "base/error.h"
#include "base/events.h"
#include "base/list.h"
#include "broker/access/principal.h"

#define JOB_ID_SIZE 64

struct background;

/* Told once, already unlinked, when the job has ended. Stop with list_remove(&waiter->link). */
struct job_waiter {
    struct list link;
    void (*ended)(struct job_waiter *self);
};

/* Once it has ended, a pointer to it is valid for this turn of the loop. */
struct background_job {
    struct list link; /* In its key's, oldest first. */
    char id[JOB_ID_SIZE];
    int64_t created_us;
    uint64_t ended_ms; /* 0 until then. */
    size_t cases_done; /* These two are the caller's to set. */
    bool was_read;
    bool was_killed;
    json_t *result, *error; /* Once it has ended: the reply of run_job, or {code, message}. */

    struct shelf *shelf;
    size_t weight;
    struct list waiters;
    event_fn *stop;
    void *stop_arg;
};

/* Borrows `settings`, the config file's section "jobs". */
struct background *background_new(uv_loop_t *loop, const json_t *settings);
/* After every job has finished. */
void background_destroy(struct background **self);

/* Whoever does the work finishes the job exactly once, also after `stop`. */
struct background_job *background_add(struct background *self, const char *key_id, const char *id, event_fn *stop,
                                      void *stop_arg);
void background_job_finish(struct background_job *self, const json_t *reply, const struct error *err);

/* The key's jobs, or NULL if it has none. */
struct list *background_jobs_of(const struct background *self, const char *key_id);
/* These two only while it runs. */
void background_job_wait(struct background_job *self, struct job_waiter *waiter);
void background_job_kill(struct background_job *self);
