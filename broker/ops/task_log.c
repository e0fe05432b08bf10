#include "broker/ops/task_log.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"

#include <string.h>

/* For one sandbox. The oldest finished tasks are forgotten past either of the last two. */
#define MAX_RUNNING 32
#define MAX_FINISHED 128
#define MAX_FINISHED_BYTES (64 << 20)

struct tasks {
    struct map groups; /* By sandbox id. */
};

/* One sandbox's tasks. It lasts until the sandbox and all its running tasks have ended. */
struct task_group {
    struct tasks *owner;
    struct sandbox *sandbox;
    struct sandbox_observer observer;
    struct list tasks;
    size_t running, finished, finished_bytes;
};

struct tasks *tasks_new(void)
{
    return xnew(struct tasks);
}

void tasks_destroy(struct tasks **self)
{
    if (*self)
        map_free(&(*self)->groups, NULL);
    free(take_ptr(self));
}

static void forget(struct task *task)
{
    task->group->finished--;
    task->group->finished_bytes -= task->weight;
    list_remove(&task->link);
    clip_free(&task->stdout_text);
    clip_free(&task->stderr_text);
    json_decref(task->result);
    json_decref(task->error);
    free(task);
}

static void tidy(struct task_group *group, const struct task *newest)
{
    bool ended = group->sandbox->state == SANDBOX_ENDED;
    list_each (task, &group->tasks, struct task, link) {
        bool crowded = group->finished > MAX_FINISHED || group->finished_bytes > MAX_FINISHED_BYTES;
        if (task->state != TASK_RUNNING && (ended || (crowded && task != newest)))
            forget(task);
    }
    if (ended && group->running == 0) {
        list_remove(&group->observer.link);
        map_remove(&group->owner->groups, group->sandbox->id);
        sandbox_unref(&group->sandbox);
        free(group);
    }
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    tidy(container_of(observer, struct task_group, observer), NULL);
}

static void tell_waiters(struct task *task)
{
    struct list waiting;
    list_append(&task->waiters, &waiting);
    list_remove(&task->waiters);
    for (struct task_waiter *waiter = NULL; (waiter = list_first(&waiting, struct task_waiter, link));) {
        list_remove(&waiter->link);
        waiter->changed(waiter);
    }
}

static void on_event(struct sink *sink, const json_t *event)
{
    struct task *task = container_of(sink, struct task, sink);
    const char *type = json_get_text(event, "type");
    const json_t *text = json_object_get(event, "text");
    if (!text)
        return;
    clip_append(strcmp(type, "stderr") == 0 ? &task->stderr_text : &task->stdout_text, json_string_value(text),
                json_string_length(text));
    tell_waiters(task);
}

static void on_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct task *task = container_of(sink, struct task, sink);
    struct task_group *group = task->group;
    task->call = NULL;
    task->state = task->kill_asked ? TASK_KILLED : err ? TASK_FAILED : TASK_DONE;
    task->result = json_incref((json_t *)reply);
    if (err)
        task->error = json_pack("{ss so}", "code", err->code, "message", json_text(err->message));
    task->weight = json_weight(reply) + 2 * (task->stdout_text.head.size + task->stderr_text.head.size) +
                   task->stdout_text.tail.size + task->stderr_text.tail.size;
    group->running--;
    group->finished++;
    group->finished_bytes += task->weight;
    tell_waiters(task);
    tidy(group, task);
}

int tasks_check_room(const struct tasks *self, const struct sandbox *sandbox, struct error *err)
{
    const struct task_group *group = map_get(&self->groups, sandbox->id);
    if (!group || group->running < MAX_RUNNING)
        return 0;
    error_set_code(err, ERR_RATE_LIMITED, "too_many_tasks",
                   "the sandbox is at its limit of %d running tasks: wait for one, or kill one", MAX_RUNNING);
    err->retry_after_s = 1;
    return -1;
}

static struct task_group *group_of(struct tasks *self, struct sandbox *sandbox)
{
    struct task_group *group = map_get(&self->groups, sandbox->id);
    if (group)
        return group;
    group = xnew(struct task_group);
    *group =
        (struct task_group){ .owner = self, .sandbox = sandbox_ref(sandbox), .observer.changed = on_sandbox_changed };
    list_init(&group->tasks);
    sandbox_observe(sandbox, &group->observer);
    map_put(&self->groups, sandbox->id, group);
    return group;
}

void tasks_adopt(struct tasks *self, struct call *call)
{
    struct task *task = xnew(struct task);
    size_t limit = broker_stream_limit(call->broker);
    *task = (struct task){ .operation = call->operation->name,
                           .created_us = clock_unix_us(),
                           .stdout_text.limit = limit,
                           .stderr_text.limit = limit,
                           .sink = { .event = on_event, .done = on_done },
                           .call = call,
                           .group = group_of(self, call->sandbox) };
    memcpy(task->id, call->run_id, sizeof(task->id));
    list_init(&task->waiters);
    list_append(&task->group->tasks, &task->link);
    task->group->running++;
    call_hand_over(call, json_pack("{ss ss}", "task_id", task->id, "sandbox_id", call->sandbox->id), &task->sink);
}

struct task *tasks_at(const struct tasks *self, const struct sandbox *sandbox, size_t index)
{
    struct task_group *group = map_get(&self->groups, sandbox->id);
    if (!group)
        return NULL;
    list_each (task, &group->tasks, struct task, link) {
        if (index-- == 0)
            return task;
    }
    return NULL;
}

struct task *tasks_find(const struct tasks *self, const struct sandbox *sandbox, const char *task_id)
{
    struct task_group *group = map_get(&self->groups, sandbox->id);
    if (!group)
        return NULL;
    list_each (task, &group->tasks, struct task, link) {
        if (strcmp(task->id, task_id) == 0)
            return task;
    }
    return NULL;
}

void task_wait(struct task *self, struct task_waiter *waiter)
{
    list_append(&self->waiters, &waiter->link);
}

void task_kill(struct task *self)
{
    self->kill_asked = true;
    call_cancel(self->call);
}
