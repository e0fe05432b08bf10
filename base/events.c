#include "base/events.h"

#include "base/clock.h"
#include "base/memory.h"

#include <assert.h>

#define FLOOD_SHARE 10
/* In time on the clock, of which a watch may use its share at once. */
#define BURST_US 20000
#define WANTED_FOR_US 20000
#define LONGEST_REST_MS 200

struct timer {
    uv_timer_t handle;
    /* libuv reruns a timer that restarts itself with no delay before it polls again, which would starve all I/O. */
    uv_idle_t next_turn;
    int closed_handles;
    event_fn *fire;
    void *arg;
};

struct watch {
    uv_poll_t handle;
    watch_fn *ready;
    void *arg;
    int events;

    bool yields, is_resting;
    uint64_t paid_until_us; /* When the time that it has used will have been its share. */
    struct timer *rest;
};

struct pool_job {
    uv_work_t request;
    event_fn *work, *done;
    void *arg;
};

/* Each handle is the first member of its struct. */
static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

struct timer *timer_new(uv_loop_t *loop, event_fn *fire, void *arg)
{
    struct timer *self = xnew(struct timer);
    uv_timer_init(loop, &self->handle);
    uv_idle_init(loop, &self->next_turn);
    self->fire = fire;
    self->arg = arg;
    return self;
}

static void on_timer(uv_timer_t *handle)
{
    struct timer *self = (struct timer *)handle;
    self->fire(self->arg);
}

static void on_next_turn(uv_idle_t *handle)
{
    struct timer *self = container_of(handle, struct timer, next_turn);
    uv_idle_stop(handle);
    self->fire(self->arg);
}

void timer_start(struct timer *self, uint64_t delay_ms)
{
    timer_stop(self);
    if (delay_ms == 0) {
        uv_idle_start(&self->next_turn, on_next_turn);
        return;
    }
    /* The loop's cached time is stale after a long callback, which would make a deadline come early. */
    uv_update_time(self->handle.loop);
    uv_timer_start(&self->handle, on_timer, delay_ms, 0);
}

void timer_stop(struct timer *self)
{
    uv_timer_stop(&self->handle);
    uv_idle_stop(&self->next_turn);
}

static void on_timer_handle_closed(uv_handle_t *handle)
{
    struct timer *self = handle->data;
    if (++self->closed_handles == 2)
        free(self);
}

void timer_destroy(struct timer **pointer)
{
    struct timer *self = take_ptr(pointer);
    if (!self)
        return;
    self->handle.data = self->next_turn.data = self;
    uv_close((uv_handle_t *)&self->handle, on_timer_handle_closed);
    uv_close((uv_handle_t *)&self->next_turn, on_timer_handle_closed);
}

struct watch *watch_new(uv_loop_t *loop, int fd, watch_fn *ready, void *arg)
{
    struct watch *self = xnew(struct watch);
    int result = uv_poll_init(loop, &self->handle, fd);
    assert(result == 0);
    self->ready = ready;
    self->arg = arg;
    return self;
}

struct watch *watch_new_yielding(uv_loop_t *loop, int fd, watch_fn *ready, void *arg)
{
    struct watch *self = watch_new(loop, fd, ready, arg);
    self->yields = loop->data != NULL;
    return self;
}

static void on_poll(uv_poll_t *handle, int status, int events);

static void stop_resting(struct watch *self)
{
    struct loop_share *share = self->handle.loop->data;
    if (self->is_resting && share)
        share->resting_count--;
    self->is_resting = false;
}

static void on_rested(void *arg)
{
    struct watch *self = arg;
    stop_resting(self);
    if (self->events)
        uv_poll_start(&self->handle, self->events, on_poll);
}

static void pay(struct watch *self, uint64_t began_us)
{
    struct loop_share *share = self->handle.loop->data;
    uint64_t now_us = clock_monotonic_us();
    if (!share || now_us - share->wanted_us > WANTED_FOR_US || uv_is_closing((uv_handle_t *)&self->handle))
        return;
    uint64_t from_us = self->paid_until_us > began_us - BURST_US ? self->paid_until_us : began_us - BURST_US;
    self->paid_until_us = from_us + (now_us - began_us) * FLOOD_SHARE * (share->resting_count + 1);
    if (self->paid_until_us <= now_us)
        return;
    /* The callback may have lost its core meanwhile, which is not the flood's doing. */
    uint64_t rest_ms = (self->paid_until_us - now_us) / 1000 + 1,
             longest_ms = (uint64_t)LONGEST_REST_MS * (share->resting_count + 1);
    if (rest_ms > longest_ms) {
        rest_ms = longest_ms;
        self->paid_until_us = now_us;
    }
    self->is_resting = true;
    share->resting_count++;
    uv_poll_stop(&self->handle);
    self->rest = self->rest ? self->rest : timer_new(self->handle.loop, on_rested, self);
    timer_start(self->rest, rest_ms);
}

static void on_poll(uv_poll_t *handle, int status, int events)
{
    struct watch *self = (struct watch *)handle;
    if (status < 0) {
        /* libuv stops the watch on an error, yet data may remain to be read. */
        events = self->events;
        uv_poll_start(handle, events, on_poll);
    }
    uint64_t began_us = self->yields ? clock_monotonic_us() : 0;
    self->ready(self->arg, events);
    if (self->yields)
        pay(self, began_us);
}

void watch_set(struct watch *self, int events)
{
    if (events == self->events)
        return;
    self->events = events;
    if (events && !self->is_resting)
        uv_poll_start(&self->handle, events, on_poll);
    else
        uv_poll_stop(&self->handle);
}

void watch_destroy(struct watch **self)
{
    if (!*self)
        return;
    stop_resting(*self);
    timer_destroy(&(*self)->rest);
    uv_close((uv_handle_t *)take_ptr(self), free_handle);
}

static void on_work(uv_work_t *request)
{
    struct pool_job *job = (struct pool_job *)request;
    job->work(job->arg);
}

static void on_work_done(uv_work_t *request, int status)
{
    (void)status;
    auto_free struct pool_job *job = (struct pool_job *)request;
    if (job->done)
        job->done(job->arg);
}

void pool_run(uv_loop_t *loop, event_fn *work, event_fn *done, void *arg)
{
    struct pool_job *job = xnew(struct pool_job);
    *job = (struct pool_job){ .work = work, .done = done, .arg = arg };
    uv_queue_work(loop, &job->request, on_work, on_work_done);
}
