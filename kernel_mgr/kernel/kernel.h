/* kernel.h: one kernel, from its start to its end: the process, its channels and its output pipes. */
#pragma once

#include "kernel_mgr/kernel/kernel_process.h"
#include "kernel_mgr/kernel/recipe.h"
#include "kernel_mgr/output/collector.h"

/* The session of requests whose messages nobody else is shown. */
#define HOUSEKEEPING_SESSION "cellblock-housekeeping"

struct kernel;
struct kernel_host;

enum kernel_end_kind {
    KERNEL_NEVER_STARTED,
    KERNEL_STOPPED, /* By kernel_stop. */
    KERNEL_DIED,
    KERNEL_OUT_OF_MEMORY,
};

struct kernel_end {
    enum kernel_end_kind kind;
    struct error cause; /* A clause, such as "the kernel was killed by SIGSEGV (Segmentation fault)". */
};

/* The kernel may be stopped or destroyed from any. Only `text` runs inside a call, that of kernel_drain. */
struct kernel_events {
    void (*ready)(void *arg);
    /* What held it up is over: a fork, or the connecting of control or stdin. */
    void (*unblocked)(void *arg);
    /* kernel_has_signals_on_the_way has turned false. */
    void (*signalled)(void *arg);
    void (*message)(void *arg, enum jmsg_channel channel, struct jmsg *message);
    /* From its pipes, in order with its messages. */
    void (*text)(void *arg, enum output_stream stream, const char *text, size_t size);
    void (*dropped)(void *arg, const char *reason);
    /* Once, after its last output. Destroy it then. */
    void (*ended)(void *arg, const struct kernel_end *end);
};

struct kernel_config {
    struct kernel_host *host;
    struct jail *jail;
    const struct recipe *recipe; /* This and `events` must outlive the kernel. */
    const struct kernel_events *events;
    void *arg;
};

/* Tries the template, a cold start and the stock kernel in turn, as far as each applies. A failure comes as `ended`. */
struct kernel *kernel_launch(const struct kernel_config *config);
/* Takes a parked copy of some kernel and starts it. `replaced` (may be NULL) is destroyed, but its pipes are used on:
 * programs that it started still write to them. */
struct kernel *kernel_resume(const struct kernel_config *config, struct kernel_process *parked,
                             struct kernel *replaced);
/* Kills it with its descendants; `ended` follows on the next turn. Its host and sandbox are not used again. */
void kernel_stop(struct kernel *self, const char *cause);
/* Kills the process alone, and reports nothing. */
void kernel_destroy(struct kernel **self);

bool kernel_is_ready(const struct kernel *self);
/* Whether an interrupt or a kill that was meant for an earlier cell could still hit a new one. */
bool kernel_has_signals_on_the_way(const struct kernel *self);
bool kernel_is_starting(const struct kernel *self);
/* Whether it is our Python kernel. Settled once it is ready. */
bool kernel_is_ours(const struct kernel *self);

/* The rest needs a kernel that is ready. */

MUST_USE int kernel_send(struct kernel *self, enum jmsg_channel channel, struct jmsg *message, struct error *err);
/* Writes a line to our own kernel's side channel, with `fd` (borrowed). */
MUST_USE int kernel_tell(struct kernel *self, const json_t *line, int fd, struct error *err);
/* Opens the channel if need be. Returns false until `unblocked`. */
bool kernel_settle_channel(struct kernel *self, enum jmsg_channel channel);
/* `attempt` counts from 0: a kernel that takes both kinds of interrupt gets them in turn. */
void kernel_interrupt(struct kernel *self, unsigned attempt);
/* Kills the processes that it has started since the last execute_request was sent. */
void kernel_kill_new_children(struct kernel *self);
/* Delivers what is in its pipes. */
void kernel_drain(struct kernel *self);
/* Stops or resumes the reading of stdout and stderr. Messages are read all the same. */
void kernel_set_output_paused(struct kernel *self, bool paused);
/* How many of the sandbox's processes the memory limit has killed since the last call. */
uint64_t kernel_take_oom_kills(struct kernel *self);
/* See kernel_process_fork. Only our own kernel can, and it is then not ready until `unblocked`. */
struct fork_request *kernel_fork(struct kernel *self, fork_done_fn *done, void *arg, struct error *err);
