/* context_internals.h: a context as its own files see it.
 *
 *   context.c            the queue, and the kernel's life
 *   context_output.c     where each message and byte goes: the running turn, observers, notices
 *   context_cell.c       cells
 *   context_errand.c     silent executions: helper calls and changes of environment
 *   context_frontend.c   observers and their requests
 *   context_copy.c       forks, checkpoints and rollbacks
 *
 * A destroyed context stays in memory until a later turn of the loop, but its host and sandbox may be gone: after any
 * callback to the outside, check `end_reason` before starting something. */
#pragma once

#include "kernel_mgr/context/context.h"
#include "kernel_mgr/context/round_trip.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/output/history.h"

/* The session of cells that do not come from a frontend. */
#define API_SESSION "cellblock"

/* All but `begin` are optional. The others reach only the running turn, except `release`. */
struct turn_type {
    bool needs_no_kernel; /* Otherwise `begin` waits for one that is ready. */
    void (*begin)(struct turn *turn);
    /* Its deadline has passed. */
    void (*overdue)(struct turn *turn);
    /* A message whose parent is the round trip's request. */
    void (*message)(struct turn *turn, enum jmsg_channel channel, struct jmsg *message);
    /* Returns whether it took the text. */
    bool (*text)(struct turn *turn, enum output_stream stream, const char *text, size_t size);
    void (*dropped)(struct turn *turn);
    /* The round trip is complete. */
    void (*answered)(struct turn *turn);
    /* The kernel is ready, after context_adopt or a fork. It may be told so at other times too. */
    void (*kernel_ready)(struct turn *turn);
    /* Must end the turn or bring a new kernel. Returns whether it reports the cause. By default the turn fails. */
    bool (*kernel_ended)(struct turn *turn, const struct kernel_end *end);
    /* Frees what it holds, without using the context. */
    void (*release)(struct turn *turn);
};

/* Whether the stdin channel must be connected first. Our kernel takes the input with the request. */
enum stdin_use { STDIN_NEVER, STDIN_UNLESS_OURS, STDIN_ALWAYS };

/* One entry of the queue, at the start of a larger, allocated struct. */
struct turn {
    struct list link;
    const struct turn_type *type;
    struct context *context; /* NULL once it has been refused. */
    struct timer *deadline;
    bool from_frontend;
    enum stdin_use stdin_use;
    context_done_fn *done; /* May be NULL. */
    void *arg;
};

/* Repeated interrupts of the running round trip. */
struct nudge {
    unsigned sent;
    struct timer *timer;
    unsigned left;
    char *kill_cause; /* If set, the kernel is killed after the last. */
};

struct context {
    uv_loop_t *loop;
    struct kernel_host *host;
    struct jail *jail;
    char *id, *sandbox_id;
    struct recipe recipe;
    char *end_reason; /* Set by context_destroy. */

    struct kernel *kernel;
    json_t *kernel_info;
    bool holds_state; /* The kernel has run something, so its end is a loss. */
    int64_t generation, execution_count, last_activity_us;

    struct list queue;
    size_t waiting;
    struct turn *running;
    uint64_t running_since_ms;
    struct timer *advance;
    struct round_trip trip;
    struct nudge nudge;
    struct fork_request *fork;    /* The running turn's. */
    struct kernel_process *spare; /* A parked copy from just before the running cell, for rollback_on_error. */

    struct list checkpoints;
    unsigned checkpoints_made;

    struct history *history;
    struct list observers;
    struct list held_messages; /* For control and stdin, until the kernel is ready. */
    size_t held_count;
    struct jmsg *last_request; /* The parent of output from the pipes. */
    bool frontend_spoke_last;

    /* For the next reply. */
    bool state_lost;
    struct notices notices;
    struct clip stray_output;
    unsigned frontend_cells;
};

/* context.c */

/* `deadline_ms` is as in cell_request. */
void turn_enqueue(struct context *context, struct turn *turn, uint64_t deadline_ms);
/* Needs a kernel that is ready. */
bool turn_uses_stdin(const struct turn *turn);
/* Moves a waiting turn ahead of the others. */
void turn_hurry(struct turn *turn);
/* These end a turn and free it. The first two call its `done` at once; turn_refuse does so later. */
void turn_reply(struct turn *turn, json_t *reply);
void turn_fail(struct turn *turn, const struct error *err);
void turn_refuse(struct turn *turn, const struct error *err);
/* Makes `parked` the kernel, in place of any other. */
void context_adopt(struct context *self, struct kernel_process *parked);
/* Interrupts the running round trip until it ends, and kills the kernel after 2 s. */
void context_insist(struct context *self, const char *kill_cause);

/* context_output.c */

void context_on_message(void *arg, enum jmsg_channel channel, struct jmsg *message);
void context_on_text(void *arg, enum output_stream stream, const char *text, size_t size);
void context_on_dropped(void *arg, const char *reason);

/* Puts what has happened since the last reply before `reply`'s own notices, and sets `state_lost`. */
void context_report_news(struct context *self, struct run_outcome *outcome);

/* context_errand.c */

/* An execute_request that leaves no trace. */
struct jmsg *silent_request(const char *code);
/* Queues silent code ahead of all else. */
void context_run_first(struct context *self, const char *code);

/* context_frontend.c */

void observers_show(struct context *self, enum jmsg_channel channel, struct jmsg *message);
void observers_tell(struct context *self, enum context_event event);
/* Sends the held messages if the kernel is ready, and otherwise drops them. */
void context_flush_held(struct context *self);

/* context_copy.c */

void context_drop_checkpoints(struct context *self);
