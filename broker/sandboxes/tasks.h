/* tasks.h: a sandbox's work in the background. A task keeps the output, to be read by offset, and then the result.
 * A running task holds its sandbox, and finished ones go with it. Loop thread only. */
#pragma once

#include "base/budget.h"
#include "base/clip.h"
#include "base/events.h"
#include "base/output_stream.h"
#include "broker/sandboxes/sandbox.h"

struct command;

enum task_state { TASK_RUNNING, TASK_DONE, TASK_KILLED, TASK_FAILED };

/* Told once, already unlinked, when the task has new output or has ended. Stop with list_remove(&waiter->link). */
struct task_waiter {
    struct list link;
    void (*changed)(struct task_waiter *self);
};

/* Read-only outside tasks.c. Once it has finished, a pointer to it is valid for this turn of the loop. */
struct task {
    struct list link; /* In its sandbox's `tasks`, oldest first. */
    char *id;
    const char *operation;
    int64_t created_us;
    enum task_state state;
    struct clip output[2]; /* By enum output_stream. */
    json_t *result;        /* The reply, once done or killed. */
    json_t *error;         /* {code, message}, if it never ran. */

    struct command *command; /* Set by whoever does the work, while there is one that takes input. */
    struct sandbox *sandbox; /* While it runs. */
    struct sandbox_observer observer;
    struct list waiters;
    event_fn *stop; /* NULL once it has been asked to. */
    void *stop_arg;
    struct holding holding; /* Once it has finished. */
    bool was_dropped;       /* Its output and result, for the budget. */
};

MUST_USE int tasks_check_room(const struct sandbox *sandbox, struct error *err);
/* NULL if there is none. */
struct task *tasks_find(const struct sandbox *sandbox, const char *task_id);

/* For whoever does the work: it appends the output, and finishes the task exactly once, also after `stop`.
 * `operation` is a literal. */
struct task *task_new(struct sandbox *sandbox, const char *id, const char *operation, event_fn *stop, void *stop_arg);
void task_append(struct task *self, enum output_stream stream, const char *text, size_t size);
/* For news that the task does not hold itself. */
void task_wake_waiters(struct task *self);
void task_finish(struct task *self, const json_t *reply, const struct error *err);

/* Only while it runs. */
void task_wait(struct task *self, struct task_waiter *waiter);
void task_kill(struct task *self);
