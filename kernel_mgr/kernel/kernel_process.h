/* kernel_process.h: a kernel's process and, for our own kernel, its side channel. One that has not been started is
 * parked: a checkpoint is nothing more. No callback runs inside a call, and anything may be destroyed from one. */
#pragma once

#include "base/notices.h"
#include "sandbox/client/template.h"

#include <jansson.h>

struct fork_request;
struct kernel_process;

struct kernel_process_events {
    /* Optional. A line on the side channel. */
    void (*said)(void *arg, const json_t *message);
    /* At most once: with `exit` if it ran, else with `err`. */
    void (*ended)(void *arg, const struct process_exit *exit, const struct error *err);
    /* Optional. Its interrupts and kills have all been delivered. */
    void (*signalled)(void *arg);
};

struct kernel_process_origin {
    struct template *template; /* Forks this; or, if NULL, runs `argv`. */
    char *const *argv, *const *envp;
    const char *cwd;
    bool has_side_channel;
    int stdout_fd, stderr_fd; /* Borrowed. */
};

/* Follow with kernel_process_listen. */
struct kernel_process *kernel_process_new(uv_loop_t *loop, struct jail *jail,
                                          const struct kernel_process_origin *origin, struct error *err);
/* `events` must outlive it. Call this in the turn of the loop in which the process is handed over. */
void kernel_process_listen(struct kernel_process *self, const struct kernel_process_events *events, void *arg);
/* Kills the process, though not its children. */
void kernel_process_destroy(struct kernel_process **self);

/* Sends SIGINT to it and to its children: for our own kernel, to those started since the mark. */
void kernel_process_interrupt(struct kernel_process *self);
/* The second kills the descendants that it has started since the first. */
void kernel_process_mark(struct kernel_process *self);
void kernel_process_kill_since_mark(struct kernel_process *self);
bool kernel_process_has_signals_on_the_way(const struct kernel_process *self);
/* Kills it with its descendants. `ended` follows, if it has not run. */
void kernel_process_kill(struct kernel_process *self);
/* Writes the `start` line, with the write ends of the pipes for stdout and stderr (borrowed). */
MUST_USE int kernel_process_start(struct kernel_process *self, const json_t *line, const int fds[2], struct error *err);

/* Writes any other line, with `fd` (borrowed). */
MUST_USE int kernel_process_tell(struct kernel_process *self, const json_t *line, int fd, struct error *err);

/* Gets either a parked `child` to own and `notices` of what it lacks, or `err`. The request is void by then. */
typedef void fork_done_fn(void *arg, struct kernel_process *child, const struct notices *notices,
                          const struct error *err);

#define FORK_GRACE_MS 2000

/* Copies a parked process, or a running one between cells. It gives up by itself after `timeout_ms`, and is killed if
 * it has not by the end of the grace. */
struct fork_request *kernel_process_fork(struct kernel_process *self, uint64_t timeout_ms, fork_done_fn *done,
                                         void *arg, struct error *err);
/* Only before `done` has run. Clears the pointer; safe on NULL. */
void fork_request_cancel(struct fork_request **request);
