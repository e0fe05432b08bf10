/* task_log.h: calls in the background. A task is the sink of its call: it keeps the output, to be read by offset, and
 * then the reply. Tasks go with their sandbox. */
#pragma once

#include "base/clip.h"
#include "broker/calls/handler.h"
#include "broker/sandboxes/sandbox.h"

struct tasks;

enum task_state { TASK_RUNNING, TASK_DONE, TASK_KILLED, TASK_FAILED };

/* Told once, already unlinked, when the task has new output or has ended. Stop with list_remove(&waiter->link). */
struct task_waiter {
    struct list link;
    void (*changed)(struct task_waiter *self);
};

/* Read-only outside task_log.c. */
struct task {
    char id[RUN_ID_SIZE];
    const char *operation;
    int64_t created_us;
    enum task_state state;
    struct clip stdout_text, stderr_text;
    json_t *result; /* The reply, once done or killed. */
    json_t *error;  /* {code, message}, if it never ran. */

    struct sink sink;
    struct call *call;
    struct task_group *group;
    struct list link, waiters;
    bool kill_asked;
    size_t weight;
};

struct tasks *tasks_new(void);
/* Call it once every sandbox and call has ended. */
void tasks_destroy(struct tasks **self);

MUST_USE int tasks_check_room(const struct tasks *self, const struct sandbox *sandbox, struct error *err);
/* Answers the call's door with 202 {task_id}, and takes its place. */
void tasks_adopt(struct tasks *self, struct call *call);

/* Both are borrowed for this turn of the loop. NULL if there is none, or past the end; oldest first. */
struct task *tasks_find(const struct tasks *self, const struct sandbox *sandbox, const char *task_id);
struct task *tasks_at(const struct tasks *self, const struct sandbox *sandbox, size_t index);

/* Only while it runs. */
void task_wait(struct task *self, struct task_waiter *waiter);
void task_kill(struct task *self);
