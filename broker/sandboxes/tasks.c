#include "broker/sandboxes/tasks.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

/* For one sandbox. The oldest finished tasks are forgotten past either of the last two. */
#define MAX_RUNNING 32
#define MAX_FINISHED 128
#define MAX_FINISHED_BYTES (64 << 20)
#define MAX_SLEEPING_BYTES (256 << 10)

int tasks_check_room(const struct sandbox *sandbox, struct error *err)
{
    size_t running = 0;
    list_each (task, &sandbox->tasks, struct task, link)
        running += task->state == TASK_RUNNING;
    if (running < MAX_RUNNING)
        return 0;
    error_set_code(err, ERR_RATE_LIMITED, "too_many_tasks",
                   "the sandbox is at its limit of %d running tasks: wait for one, or kill one", MAX_RUNNING);
    err->retry_after_s = 1;
    return -1;
}

struct task *tasks_find(const struct sandbox *sandbox, const char *task_id)
{
    list_each (task, &sandbox->tasks, struct task, link) {
        if (strcmp(task->id, task_id) == 0)
            return task;
    }
    return NULL;
}

static void drop_result(struct holding *holding)
{
    struct task *self = container_of(holding, struct task, holding);
    for (size_t i = 0; i < COUNT_OF(self->output); i++)
        clip_free(&self->output[i]);
    json_decref(take_ptr(&self->result));
    self->was_dropped = true;
    holding_set(holding, 0);
}

static void forget(struct task *self)
{
    list_remove(&self->link);
    list_remove(&self->observer.link);
    drop_result(&self->holding);
    json_decref(self->error);
    free(self->id);
    free(self);
}

static void forget_oldest(struct sandbox *sandbox, const struct task *kept, size_t most_bytes)
{
    size_t count = 0, bytes = 0;
    list_each (task, &sandbox->tasks, struct task, link) {
        count += task->state != TASK_RUNNING;
        bytes += task->holding.bytes;
    }
    list_each (task, &sandbox->tasks, struct task, link) {
        if (task->state == TASK_RUNNING || task == kept || (count <= MAX_FINISHED && bytes <= most_bytes))
            continue;
        count--;
        bytes -= task->holding.bytes;
        forget(task);
    }
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct task *self = container_of(observer, struct task, observer);
    if (sandbox->state == SANDBOX_ENDED && self->state != TASK_RUNNING)
        forget(self);
    else if (sandbox->state == SANDBOX_SLEEPING)
        forget_oldest(sandbox, NULL, MAX_SLEEPING_BYTES);
}

struct task *task_new(struct sandbox *sandbox, const char *id, const char *operation, event_fn *stop, void *stop_arg)
{
    struct task *self = xnew(struct task);
    size_t limit = broker_stream_limit(sandbox->broker);
    *self = (struct task){ .id = xstrdup(id),
                           .operation = operation,
                           .created_us = clock_unix_us(),
                           .output = { { .limit = limit }, { .limit = limit } },
                           .sandbox = sandbox_hold(sandbox),
                           .observer.changed = on_sandbox_changed,
                           .stop = stop,
                           .stop_arg = stop_arg };
    holding_init(&self->holding, sandbox->broker->budget, drop_result);
    list_init(&self->waiters);
    list_append(&sandbox->tasks, &self->link);
    sandbox_observe(sandbox, &self->observer);
    return self;
}

void task_wake_waiters(struct task *self)
{
    struct list waiting;
    list_append(&self->waiters, &waiting);
    list_remove(&self->waiters);
    for (struct task_waiter *waiter = NULL; (waiter = list_first(&waiting, struct task_waiter, link));) {
        list_remove(&waiter->link);
        waiter->changed(waiter);
    }
}

void task_append(struct task *self, enum output_stream stream, const char *text, size_t size)
{
    clip_append(&self->output[stream], text, size);
    task_wake_waiters(self);
}

void task_finish(struct task *self, const json_t *reply, const struct error *err)
{
    self->state = !self->stop ? TASK_KILLED : err ? TASK_FAILED : TASK_DONE;
    self->result = json_incref((json_t *)reply);
    if (err)
        self->error = json_pack("{ss so}", "code", err->code, "message", json_text(err->message));
    size_t weight = json_weight(reply);
    for (size_t i = 0; i < COUNT_OF(self->output); i++)
        weight += 2 * self->output[i].head.size + self->output[i].tail.size;
    holding_set(&self->holding, weight);
    task_wake_waiters(self);
    struct sandbox *sandbox = take_ptr(&self->sandbox);
    if (sandbox->state == SANDBOX_ENDED)
        forget(self);
    else
        forget_oldest(sandbox, self, MAX_FINISHED_BYTES);
    sandbox_release(&sandbox);
}

void task_wait(struct task *self, struct task_waiter *waiter)
{
    list_append(&self->waiters, &waiter->link);
}

void task_kill(struct task *self)
{
    event_fn *stop = self->stop;
    self->stop = NULL;
    if (stop)
        stop(self->stop_arg);
}
