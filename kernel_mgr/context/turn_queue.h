/* turn_queue.h: turns, taken one at a time, over a kernel that starts on demand and can be replaced. A kind of work
 * (a cell, a fork, a silent call) is one turn_type in a file of its own.
 *
 * A closed queue stays in memory until `closed`, but its host and jail may be gone: after any callback to the outside,
 * check turn_queue_end_reason before starting something. */
#pragma once

#include "base/list.h"
#include "kernel_mgr/context/round_trip.h"

struct turn;
struct turn_queue;

/* Gets `err`, or else `reply`. The receiver may change `reply`, and may keep a reference. */
typedef void context_done_fn(void *arg, json_t *reply, const struct error *err);

/* All but `begin` are optional. The others reach only the running turn, except `release`. */
struct turn_type {
    bool needs_no_kernel; /* Otherwise `begin` waits for one that is ready. */
    bool is_setup;        /* It neither reads nor changes variables, so a save is loaded after it. */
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
    /* The kernel is ready, after turn_adopt or a fork. It may be told so at other times too. */
    void (*kernel_ready)(struct turn *turn);
    /* Must end the turn or bring a new kernel. Returns whether it reports the cause. By default the turn fails. */
    bool (*kernel_ended)(struct turn *turn, const struct kernel_end *end);
    /* Frees what it holds, without using the queue. */
    void (*release)(struct turn *turn);
};

/* Whether the stdin channel must be connected first. Our kernel takes the input with the request. */
enum stdin_use { STDIN_NEVER, STDIN_UNLESS_OURS, STDIN_ALWAYS };

/* One entry of the queue, at the start of a larger, allocated struct. */
struct turn {
    struct list link;
    const struct turn_type *type;
    struct turn_queue *queue; /* NULL once it has been refused. */
    struct timer *deadline;
    bool from_frontend;
    unsigned interrupts; /* How many the kernel was sent for it. */
    uint64_t first_interrupt_ms;
    enum stdin_use stdin_use;
    context_done_fn *done; /* May be NULL. */
    void *arg;
    /* The running turn may set these. They are cancelled and killed when it ends. */
    struct fork_request *fork;
    struct kernel_process *spare; /* A parked copy to adopt, so that the kernel's end is no loss. */
};

/* What the queue's owner hears. All are required. */
struct turn_queue_events {
    void (*kernel_ready)(void *arg);
    /* The kernel takes messages again, or for the first time. */
    void (*kernel_unblocked)(void *arg);
    void (*kernel_replaced)(void *arg);
    /* Before the running turn hears of it. `is_loss`: its variables are gone. */
    void (*kernel_ended)(void *arg, bool is_loss);
    /* After that turn has heard of a loss. `untold_cause` is NULL if its answer gave the cause. */
    void (*loss_settled)(void *arg, const char *untold_cause);
    /* Every message, before the running turn gets it. `taken`: it belongs to that turn. */
    void (*message)(void *arg, enum jmsg_channel channel, struct jmsg *message, bool taken);
    void (*text)(void *arg, enum output_stream stream, const char *text, size_t size, bool taken);
    void (*dropped)(void *arg, const char *reason);
    /* The last event: every turn that ran has ended, and the queue is freed after it. */
    void (*closed)(void *arg);
};

/* All of it must last until `closed`, except the host and the jail. */
struct turn_queue_config {
    struct kernel_host *host;
    struct jail *jail;
    const char *context_id, *sandbox_id; /* For errors and logs. */
    const struct recipe *recipe;
    const struct turn_queue_events *events;
    void *arg;
};

struct turn_queue_status {
    struct kernel *kernel; /* May be NULL, or not ready. */
    struct turn *running;
    struct list *waiting_turns; /* To be read only. */
    size_t waiting;
    bool holds_state; /* The kernel has run something, so its end is a loss. */
    int64_t last_activity_us;
};

struct turn_queue *turn_queue_new(const struct turn_queue_config *config);
/* Kills the kernel, and refuses the waiting turns with 410. */
void turn_queue_close(struct turn_queue *self, const char *reason);
/* NULL while it is open. */
const char *turn_queue_end_reason(const struct turn_queue *self);
const struct turn_queue_config *turn_queue_config(const struct turn_queue *self);
struct turn_queue_status turn_queue_status(struct turn_queue *self);

/* Kills the kernel and any spare, on purpose: no loss is reported. */
void turn_queue_discard_kernel(struct turn_queue *self, const char *cause);
/* Interrupts the running round trip. Returns whether there was one. */
bool turn_queue_interrupt(struct turn_queue *self);

/* Any turn */

/* Deadlines are on clock_monotonic_ms, and 0 means none. A turn that still waits then fails with 409 context_busy. */
void turn_enqueue(struct turn_queue *queue, struct turn *turn, uint64_t deadline_ms);
/* Replaces its deadline. */
void turn_set_deadline(struct turn *turn, uint64_t deadline_ms);
/* Moves a waiting turn ahead of the others. */
void turn_hurry(struct turn *turn);
/* The same, but behind the set-up turns at the front. */
void turn_follow_setup(struct turn *turn);
/* These end a turn and free it. The first two call its `done` at once; turn_refuse does so later. `reply` is stolen. */
void turn_reply(struct turn *turn, json_t *reply);
void turn_fail(struct turn *turn, const struct error *err);
void turn_refuse(struct turn *turn, const struct error *err);
/* Only before its `done`. Unless it has begun, it fails with 409 cancelled. */
void turn_withdraw(struct turn *turn);

/* The running turn */

struct kernel *turn_kernel(const struct turn *turn);
/* Needs a kernel that is ready. */
bool turn_uses_stdin(const struct turn *turn);
/* Begins a round trip; `answered` follows. */
MUST_USE int turn_send(struct turn *turn, struct jmsg *request, struct error *err);
const struct round_trip *turn_trip(const struct turn *turn);
/* The user's code has just been sent: from now on the kernel holds state. */
void turn_mark_code_sent(struct turn *turn);
/* Goes back to the front of the queue, behind any set-up, with its deadline. `begin` will run again. */
void turn_wait_again(struct turn *turn);
/* Makes `parked` the kernel, in place of any other. */
void turn_adopt(struct turn *turn, struct kernel_process *parked);
/* Interrupts the round trip until it ends, and kills the kernel after 2 s. */
void turn_insist(struct turn *turn, const char *kill_cause);
bool turn_is_insisting(const struct turn *turn);
