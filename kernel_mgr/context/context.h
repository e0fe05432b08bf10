/* context.h: one queue of cells over one kernel in a sandbox. The kernel starts on demand and is replaced when it
 * dies, so a context outlives its kernels. Loop thread only.
 *
 * No callback runs inside a function of this header, and any of them may be called from any callback, context_destroy
 * included. Whatever a callback is given is borrowed for that callback. A `done` runs exactly once, even when the
 * context is destroyed first: its `arg` must live until then. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "jmsg/message.h"
#include "kernel_mgr/output/outcome.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct cell;
struct context;
struct history;
struct kernel_host;
struct kernel_spec;
struct jail;
struct jail_spec;
struct turn;

/* Exactly one of `reply` and `err` is set. The receiver may change `reply`, and may keep a reference. */
typedef void context_done_fn(void *arg, json_t *reply, const struct error *err);

struct context_config {
    const char *id;                    /* For logs and context_describe. */
    const char *sandbox_id;            /* Optional; for logs. */
    const struct kernel_spec *spec;    /* Copied. */
    const struct jail_spec *jail_spec; /* What the sandbox was made from: its mounts choose the template. */
    const char *cwd;                   /* Inside the sandbox; NULL means /workspace. */
    const json_t *env;                 /* Optional {name: value}: the sandbox's own. Copied. */
};

/* Starts nothing yet. `jail` must outlive the context. */
struct context *context_new(struct kernel_host *host, struct jail *jail, const struct context_config *config);
/* Starts the kernel now, if none runs. `done` (may be NULL) gets {generation} once it can run a cell. */
void context_start(struct context *self, context_done_fn *done, void *arg);
/* Kills the kernel and its checkpoints, and clears the pointer. Waiting work fails with 410. A running cell is answered
 * with its output and a KernelDied that names `reason`, such as "the sandbox was deleted". */
void context_destroy(struct context **self, const char *reason);

/* Cells */

struct cell_request {
    const char *code; /* Valid UTF-8; may hold NUL. Everything here is copied or referenced. */
    size_t code_size;
    json_t *env;          /* Optional {name: value}, for this cell alone. */
    json_t *stdin_text;   /* Optional string. */
    json_t *extras;       /* Optional array of "data" and "chart". */
    json_t *argv;         /* Optional array of strings. */
    const char *filename; /* Optional. */
    const char *run_id;   /* Optional; for the log. */
    uint64_t deadline_ms; /* On clock_monotonic_ms; 0 means none. */
    double timeout_s;     /* What the deadline stands for, for the TimeoutError's text. */
    bool rollback_on_error;
    /* Optional: a frontend's execute_request, which is signed and sent as it is. Such a cell ignores the options above
     * (but set `code`), has no deadline, and leaves a notice for the next reply to anyone else. */
    struct jmsg *frontend_request;
};

struct cell_listener {
    /* Optional. The cell has left the queue and is about to be sent. */
    void (*begin)(void *arg);
    /* Optional. */
    void (*started)(void *arg, int64_t execution_count);
    /* Optional. `stream` is "stdout" or "stderr"; the text is valid UTF-8 and is not limited. */
    void (*text)(void *arg, const char *stream, const char *text, size_t size);
    /* Optional. One entry of `results`, before any later clear or update. */
    void (*result)(void *arg, const json_t *result);
    /* With `outcome`, which the receiver may change; or with `err` if the cell never ran: 409 context_busy or
     * cancelled, 410, 429 (the queue is full), or a failed start. */
    void (*done)(void *arg, struct run_outcome *outcome, const struct error *err);
};

/* Queues a cell. `listener` must outlive it. The pointer is valid until `done`. */
struct cell *context_submit(struct context *self, const struct cell_request *request,
                            const struct cell_listener *listener, void *arg);
/* A waiting cell fails with 409 cancelled. A running one is interrupted; if `insist`, it is treated as at its deadline:
 * the processes that it started are killed, and so is a kernel that is still busy 2 s later.
 */
void cell_cancel(struct cell *self, bool insist);
/* Makes a running cell's writes to stdout and stderr block. The pause ends with the cell, or at its deadline. */
void cell_set_paused(struct cell *self, bool paused);
/* Interrupts the running cell, whoever sent it. Returns whether there was one. */
bool context_interrupt(struct context *self);
/* Kills the kernel at once, ending a running cell with KernelDied, and starts another. Waiting cells and checkpoints
 * are kept. `done` (may be NULL) gets {generation}. */
void context_restart(struct context *self, context_done_fn *done, void *arg);

/* Both reach the next reply that is not a frontend's. The second is for an outcome that nobody will read. */
PRINTF_LIKE(3, 4) void context_add_notice(struct context *self, enum notice_code code, const char *format, ...);
void context_retell(struct context *self, const struct run_outcome *unread);
/* Adds to the environment and (unless NULL) changes the folder, ahead of any later cell and for every later kernel. A
 * kernel that has run nothing is replaced if it cannot take them. */
void context_set_env(struct context *self, const json_t *env, const char *cwd);

/* Work that waits its turn in the queue, and fails with 409 context_busy if it has not begun by `deadline_ms`. All of
 * it needs Python, and all but context_call needs our own kernel; otherwise it fails with 409. */

/* Calls a function of cellblock_kernel.remote. `done` gets its value, which is untrusted and may be of any type. */
void context_call(struct context *self, const char *function, const json_t *args, uint64_t deadline_ms,
                  context_done_fn *done, void *arg);

/* Returns a new context at once, with the same spec, environment and folder. Its cells wait until it holds a copy of
 * this one's variables; `done` then gets {notices}. On failure the copy is useless: destroy it. */
struct context *context_fork(struct context *self, const char *copy_id, uint64_t deadline_ms, context_done_fn *done,
                             void *arg);
/* `done` gets {checkpoint_id, execution_count, created_at, notices}. */
struct turn *context_checkpoint(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg);
/* A NULL id means the latest. `done` gets {checkpoint_id, generation, execution_count, notices}, or 404. */
struct turn *context_rollback(struct context *self, const char *checkpoint_id, uint64_t deadline_ms,
                              context_done_fn *done, void *arg);
/* Takes what either of those returned, before its `done`. Unless it has begun, it fails with 409 cancelled. */
void turn_withdraw(struct turn *turn);
/* A new array of {checkpoint_id, execution_count, created_at}, oldest first. */
json_t *context_list_checkpoints(const struct context *self);
MUST_USE int context_delete_checkpoint(struct context *self, const char *checkpoint_id, struct error *err);
/* Counts those still being made too. */
size_t context_checkpoint_count(const struct context *self);

/* Facts */

enum context_state { CONTEXT_STOPPED, CONTEXT_STARTING, CONTEXT_IDLE, CONTEXT_BUSY };

struct context_info {
    const char *id, *language, *cwd; /* Borrowed from the context. */
    enum context_state state;
    int64_t generation; /* From 1. */
    int64_t execution_count;
    int64_t last_activity_us; /* On clock_unix_us. */
    size_t waiting;
};

struct context_info context_info(const struct context *self);
/* A new {context_id, language, cwd, state, generation, execution_count}. */
json_t *context_describe(const struct context *self);
const struct kernel_spec *context_spec(const struct context *self);
const struct history *context_history(const struct context *self);
/* The content of the last kernel_info_reply, borrowed and untrusted; NULL before the first start. */
const json_t *context_kernel_info(const struct context *self);

/* Frontends */

enum context_event {
    CONTEXT_KERNEL_LOST,     /* It died or is being restarted; requests that it had not answered never will be. */
    CONTEXT_KERNEL_REPLACED, /* A rollback: another process has taken over, with no gap. */
    CONTEXT_KERNEL_READY,    /* After either of the above, and after the first start. */
    CONTEXT_ENDED,           /* The context is gone, and the observer is already removed. */
};

/* Embed it in the frontend's own state. */
struct context_observer {
    /* Every iopub message but those of the context's own housekeeping, with output read from the kernel's pipes as
     * `stream` messages; and on the other channels, whatever does not answer the context's own requests. Route those by
     * their parent. */
    void (*message)(struct context_observer *self, enum jmsg_channel channel, struct jmsg *message);
    void (*event)(struct context_observer *self, enum context_event event);
    struct list link; /* The context's. */
};

void context_observe(struct context *self, struct context_observer *observer);
/* Safe to repeat, from a callback too, and after CONTEXT_ENDED. No callback follows it. */
void context_unobserve(struct context_observer *observer);
/* Signs and sends anything but an execute_request. On shell it waits its turn in the queue, and its output reaches only
 * observers; on control and stdin it goes at once, but for a debugger's start during an agent's call. Starts the kernel
 * if need be. Fails with 429 if too much waits. */
MUST_USE int context_send(struct context *self, enum jmsg_channel channel, struct jmsg *message, struct error *err);
