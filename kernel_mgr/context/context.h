/* context.h: one queue of cells over one kernel in a sandbox. The kernel starts on demand and is replaced when it
 * dies, so a context outlives its kernels. Loop thread only. Cells are in cell.h; forks and checkpoints in copies.h.
 *
 * No callback runs inside a function of this header, and any of them may be called from any callback, context_destroy
 * included. Whatever a callback is given is borrowed for that callback. A `done` runs exactly once, even when the
 * context is destroyed first: its `arg` must live until then. */
#pragma once

#include "base/notices.h"
#include "kernel_mgr/context/frontends.h"
#include "kernel_mgr/context/turn_queue.h"

struct checkpoints;
struct context;
struct history;
struct journal;
struct saves;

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
/* While it stands by, a Python context that nobody uses yet keeps a kernel ready: one that dies is replaced, and each
 * spends memory on making its first cell quicker. */
void context_stand_by(struct context *self, bool stands_by);
/* Kills the kernel and its checkpoints, and clears the pointer. Waiting work fails with 410. A running cell is answered
 * with its output and a KernelDied that names `reason`, such as "the sandbox was deleted". */
void context_destroy(struct context **self, const char *reason);

/* Interrupts the running cell, whoever sent it. Returns whether there was one. */
bool context_interrupt(struct context *self);
/* Kills the kernel at once, ending a running cell with KernelDied, and starts another. Waiting cells and checkpoints
 * are kept. `done` (may be NULL) gets {generation}. */
void context_restart(struct context *self, context_done_fn *done, void *arg);

/* Reaches the next reply that is not a frontend's. */
PRINTF_LIKE(3, 4) void context_add_notice(struct context *self, enum notice_code code, const char *format, ...);

/* Adds to the environment and (unless NULL) changes the folder, ahead of any later cell and for every later kernel. A
 * kernel that has run nothing is replaced if it cannot take them. */
void context_set_env(struct context *self, const json_t *env, const char *cwd);

/* Calls a function of cellblock_kernel.remote, in its turn: 409 context_busy if that has not come by `deadline_ms`, and
 * 409 python_only in other languages. `done` gets its value, which is untrusted and may be of any type. */
void context_call(struct context *self, const char *function, const json_t *args, uint64_t deadline_ms,
                  context_done_fn *done, void *arg);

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
/* A new {context_id, language, cwd, state, generation, execution_count, saved_count}. */
json_t *context_describe(const struct context *self);
const struct kernel_spec *context_spec(const struct context *self);
const struct history *context_history(const struct context *self);
/* The content of the last kernel_info_reply, borrowed and untrusted; NULL before the first start. */
const json_t *context_kernel_info(const struct context *self);

/* Frontends */

void context_observe(struct context *self, struct context_observer *observer);
/* Signs and sends anything but an execute_request. On shell it waits its turn in the queue, and its output reaches only
 * observers; on control and stdin it goes at once, but for a debugger's start during an agent's call. Starts the kernel
 * if need be. Fails with 429 if too much waits. */
MUST_USE int context_send(struct context *self, enum jmsg_channel channel, struct jmsg *message, struct error *err);

/* What a kind of turn is built on. They last as long as any turn that is running. */

struct turn_queue *context_queue(struct context *self);
struct journal *context_journal(struct context *self);
struct frontends *context_frontends(struct context *self);
struct checkpoints *context_checkpoints(struct context *self);
struct saves *context_saves(const struct context *self);
