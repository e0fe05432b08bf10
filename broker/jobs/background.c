#include "broker/jobs/background.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

enum { MAX_JOBS_PER_KEY = 10000, MIN_SWEEP_MS = 100 };

/* One key's jobs. */
struct shelf {
    struct list link;
    struct background *owner;
    char key_id[KEY_ID_SIZE];
    struct list jobs;
    size_t count, weight;
};

struct background {
    const json_t *settings;
    struct list shelves;
    struct timer *sweep;
    bool will_sweep;
};

static uint64_t keep_ms(const struct background *self)
{
    return (uint64_t)(json_get_number(self->settings, "keep_s", 0) * 1000);
}

static void drop_result(struct background_job *self)
{
    json_decref(take_ptr(&self->result));
    self->shelf->weight -= self->weight;
    self->weight = 0;
}

static void forget(struct background_job *self)
{
    drop_result(self);
    list_remove(&self->link);
    self->shelf->count--;
    json_decref(self->error);
    free(self);
}

static void sweep(void *arg)
{
    struct background *self = arg;
    uint64_t now_ms = clock_monotonic_ms(), next_ms = UINT64_MAX;
    list_each (shelf, &self->shelves, struct shelf, link) {
        list_each (job, &shelf->jobs, struct background_job, link) {
            uint64_t due_ms = job->ended_ms ? job->ended_ms + keep_ms(self) : UINT64_MAX;
            if (due_ms <= now_ms)
                forget(job);
            else if (due_ms < next_ms)
                next_ms = due_ms;
        }
    }
    self->will_sweep = next_ms != UINT64_MAX;
    if (self->will_sweep)
        timer_start(self->sweep, next_ms - now_ms + MIN_SWEEP_MS);
}

/* Results that have been read go first. One that is dropped leaves word of why. */
static void make_room(struct shelf *self, const struct background_job *newest)
{
    int64_t most_mb = json_get_integer(self->owner->settings, "keep_mb", 0);
    for (int pass = 0; pass < 2; pass++) {
        list_each (job, &self->jobs, struct background_job, link) {
            bool is_heavy = self->weight > (size_t)most_mb << 20;
            if (!is_heavy && self->count <= MAX_JOBS_PER_KEY)
                return;
            if (job == newest || !job->ended_ms || (pass == 0 && !job->was_read))
                continue;
            if (self->count > MAX_JOBS_PER_KEY) {
                forget(job);
            } else if (job->result) {
                drop_result(job);
                job->error = json_pack("{ss so}", "code", "result_dropped", "message",
                                       json_textf("the job ran, but the key's results passed %lld MiB (jobs.keep_mb)",
                                                  (long long)most_mb));
            }
        }
    }
}

void background_job_finish(struct background_job *self, const json_t *reply, const struct error *err)
{
    struct background *owner = self->shelf->owner;
    self->ended_ms = clock_monotonic_ms();
    self->result = json_incref((json_t *)reply);
    self->error = err ? json_pack("{ss so}", "code", err->code, "message", json_text(err->message)) : NULL;
    self->weight = reply ? json_weight(reply) : 0;
    self->shelf->weight += self->weight;
    make_room(self->shelf, self);
    if (!owner->will_sweep)
        timer_start(owner->sweep, keep_ms(owner));
    owner->will_sweep = true;
    for (struct job_waiter *waiter; (waiter = list_first(&self->waiters, struct job_waiter, link));) {
        list_remove(&waiter->link);
        waiter->ended(waiter);
    }
}

static struct shelf *find_shelf(const struct background *self, const char *key_id)
{
    list_each (shelf, &self->shelves, struct shelf, link)
        if (strcmp(shelf->key_id, key_id) == 0)
            return shelf;
    return NULL;
}

struct background_job *background_add(struct background *self, const char *key_id, const char *id, event_fn *stop,
                                      void *stop_arg)
{
    struct shelf *shelf = find_shelf(self, key_id);
    if (!shelf) {
        shelf = xnew(struct shelf);
        shelf->owner = self;
        snprintf(shelf->key_id, sizeof shelf->key_id, "%s", key_id);
        list_init(&shelf->jobs);
        list_append(&self->shelves, &shelf->link);
    }
    struct background_job *job = xnew(struct background_job);
    *job = (struct background_job){ .created_us = clock_unix_us(), .shelf = shelf, .stop = stop, .stop_arg = stop_arg };
    snprintf(job->id, sizeof job->id, "%s", id);
    list_init(&job->waiters);
    list_append(&shelf->jobs, &job->link);
    shelf->count++;
    return job;
}

struct list *background_jobs_of(const struct background *self, const char *key_id)
{
    struct shelf *shelf = find_shelf(self, key_id);
    return shelf ? &shelf->jobs : NULL;
}

void background_job_wait(struct background_job *self, struct job_waiter *waiter)
{
    list_append(&self->waiters, &waiter->link);
}

void background_job_kill(struct background_job *self)
{
    self->was_killed = true;
    self->stop(self->stop_arg);
}

struct background *background_new(uv_loop_t *loop, const json_t *settings)
{
    struct background *self = xnew(struct background);
    *self = (struct background){ .settings = settings, .sweep = timer_new(loop, sweep, self) };
    list_init(&self->shelves);
    return self;
}

void background_destroy(struct background **self)
{
    auto_free struct background *background = take_ptr(self);
    if (!background)
        return;
    timer_destroy(&background->sweep);
    list_each (shelf, &background->shelves, struct shelf, link) {
        list_each (job, &shelf->jobs, struct background_job, link)
            forget(job);
        free(shelf);
    }
}
