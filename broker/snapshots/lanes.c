#include "broker/snapshots/lanes.h"

#include "base/list.h"
#include "base/memory.h"

#include <stdbool.h>

static const size_t most_threads[LANE_COUNT] = {
    [LANE_RECORDS] = 4, [LANE_SAVING] = 4, [LANE_LOADING] = 8, [LANE_TIDYING] = 2, [LANE_TRANSFERS] = MAX_TRANSFERS,
};

struct job {
    struct list link;
    event_fn *work, *done;
    void *arg;
};

struct queue {
    struct lanes *lanes;
    struct list jobs;
    uv_cond_t wanted;
    uv_thread_t threads[MAX_TRANSFERS];
    size_t thread_count, unfinished;
};

struct lanes {
    uv_async_t *wake; /* NULL once stopped. */
    size_t undelivered;
    uv_mutex_t mutex; /* Over the rest. */
    struct queue queues[LANE_COUNT];
    struct list finished;
    uv_cond_t has_finished;
    bool stopping;
};

static void serve(void *arg)
{
    struct queue *queue = arg;
    struct lanes *self = queue->lanes;
    uv_mutex_lock(&self->mutex);
    while (!self->stopping) {
        struct job *job = list_first(&queue->jobs, struct job, link);
        if (!job) {
            uv_cond_wait(&queue->wanted, &self->mutex);
            continue;
        }
        list_remove(&job->link);
        uv_mutex_unlock(&self->mutex);
        job->work(job->arg);
        uv_mutex_lock(&self->mutex);
        queue->unfinished--;
        list_append(&self->finished, &job->link);
        uv_cond_signal(&self->has_finished);
        uv_async_send(self->wake);
    }
    uv_mutex_unlock(&self->mutex);
}

/* Returns false if no job had finished. */
static bool deliver_one(struct lanes *self, bool wait)
{
    uv_mutex_lock(&self->mutex);
    while (wait && list_empty(&self->finished))
        uv_cond_wait(&self->has_finished, &self->mutex);
    auto_free struct job *job = list_first(&self->finished, struct job, link);
    if (job)
        list_remove(&job->link);
    uv_mutex_unlock(&self->mutex);
    if (!job)
        return false;
    if (--self->undelivered == 0)
        uv_unref((uv_handle_t *)self->wake);
    job->done(job->arg);
    return true;
}

static void on_wake(uv_async_t *wake)
{
    while (deliver_one(wake->data, false))
        continue;
}

struct lanes *lanes_new(uv_loop_t *loop)
{
    struct lanes *self = xnew(struct lanes);
    self->wake = xnew(uv_async_t);
    if (uv_async_init(loop, self->wake, on_wake) < 0 || uv_mutex_init(&self->mutex) < 0 ||
        uv_cond_init(&self->has_finished) < 0)
        abort();
    self->wake->data = self;
    uv_unref((uv_handle_t *)self->wake);
    list_init(&self->finished);
    for (struct queue *queue = self->queues; queue < self->queues + LANE_COUNT; queue++) {
        queue->lanes = self;
        list_init(&queue->jobs);
        if (uv_cond_init(&queue->wanted) < 0)
            abort();
    }
    return self;
}

void lanes_run(struct lanes *self, enum lane lane, event_fn *work, event_fn *done, void *arg)
{
    if (!self->wake) {
        work(arg);
        done(arg);
        return;
    }
    struct queue *queue = &self->queues[lane];
    struct job *job = xnew(struct job);
    *job = (struct job){ .work = work, .done = done, .arg = arg };
    self->undelivered++;
    uv_ref((uv_handle_t *)self->wake);
    uv_mutex_lock(&self->mutex);
    list_append(&queue->jobs, &job->link);
    if (++queue->unfinished > queue->thread_count && queue->thread_count < most_threads[lane]) {
        if (uv_thread_create(&queue->threads[queue->thread_count], serve, queue) == 0)
            queue->thread_count++;
        else if (queue->thread_count == 0)
            abort(); /* As libuv's own pool does. */
    }
    uv_cond_signal(&queue->wanted);
    uv_mutex_unlock(&self->mutex);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

void lanes_stop(struct lanes *self)
{
    while (self->undelivered > 0)
        deliver_one(self, true);
    uv_mutex_lock(&self->mutex);
    self->stopping = true;
    uv_mutex_unlock(&self->mutex);
    for (struct queue *queue = self->queues; queue < self->queues + LANE_COUNT; queue++) {
        uv_cond_broadcast(&queue->wanted);
        for (size_t i = 0; i < queue->thread_count; i++)
            uv_thread_join(&queue->threads[i]);
        uv_cond_destroy(&queue->wanted);
    }
    uv_close((uv_handle_t *)take_ptr(&self->wake), free_handle);
}

void lanes_free(struct lanes *self)
{
    uv_cond_destroy(&self->has_finished);
    uv_mutex_destroy(&self->mutex);
    free(self);
}
