/* sandbox.h: a sandbox as its users know it: a record, and what runs for it: a jail, contexts, processes and tasks.
 * The registry makes sandboxes. A reference keeps the struct valid, not the sandbox: after any wait, check again.
 * Loop thread only. Fields are read-only outside this folder. */
#pragma once

#include "base/error.h"
#include "base/events.h"
#include "base/list.h"
#include "base/notices.h"
#include "broker/broker.h"
#include "broker/sandboxes/command.h"
#include "broker/sandboxes/contexts.h"
#include "broker/sandboxes/record.h"
#include "sandbox/files/files.h"

struct sandbox;

enum sandbox_state {
    SANDBOX_STARTING, /* Or waking. Calls wait. */
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,
    SANDBOX_SETTLING, /* Falling asleep, or going back to a snapshot. Calls wait. */
    SANDBOX_SLEEPING, /* It has no jail. It may be paused as well: see sandbox_is_paused. */
    SANDBOX_ENDED,
};

/* Embed it, set `changed`, and pass it to sandbox_observe. Stop with list_remove(&observer->link), at any time. */
struct sandbox_observer {
    struct list link;
    /* The state has changed. For SANDBOX_ENDED it runs before `jail` and `tracker` are destroyed, already unlinked. */
    void (*changed)(struct sandbox_observer *self, struct sandbox *sandbox);
};

struct sandbox {
    struct broker *broker;
    struct sandbox_record record;
    const char *id;          /* The record's. */
    struct principal *owner; /* NULL in the pool. */
    const struct profile *profile;
    enum sandbox_state state;
    struct list processes, tasks; /* See processes.h and tasks.h. */

    bool has_worked, has_save; /* Ever. */
    bool has_run_programs;     /* In this jail. */
    event_fn *drowsy;          /* Gets the sandbox once it has been idle for sleep_s. */

    /* From when it leaves its jail until it runs again. */
    const char *sleep_cause; /* "sleep", "restart" or "crash". */
    bool awaits_env;         /* Its record lacks `env`, which only its save has. */
    char *resting_contexts;  /* Their descriptions, as text, which is a tenth of the size of a tree. */

    /* Nothing here exists before sandbox_start, while it sleeps, or once it has ended. */
    struct keeper *keeper; /* NULL in the pool. */
    struct jail *jail;
    struct file_tracker *tracker; /* NULL while starting. */
    struct contexts *contexts;
    json_t *listening; /* With `socket_count`: what ports.h last saw. */
    unsigned socket_count;
};

/* For the registry and the pool. These take `record` and zero it. */

/* Nothing runs yet. The caller gets one reference. With an `owner`, its clocks start. */
struct sandbox *sandbox_new(struct broker *broker, const struct profile *profile, struct principal *owner,
                            struct sandbox_record *record);
/* Hands a sandbox of the pool to `owner`. It keeps its id and token. */
void sandbox_claim(struct sandbox *self, struct principal *owner, struct sandbox_record *record);
/* A sleeping sandbox, from what an earlier one with this record left in the store. */
struct sandbox *sandbox_recall(struct broker *broker, const struct profile *profile, struct principal *owner,
                               struct sandbox_record *record, const json_t *stored);
/* Only while it sleeps. */
void sandbox_set_profile(struct sandbox *self, const struct profile *profile);
/* That stored form: {record, ...}. */
json_t *sandbox_stored(const struct sandbox *self);

typedef void sandbox_built_fn(void *arg, const struct error *err);
/* Builds the jail of a new or a sleeping sandbox, or takes that of `donor` (may be NULL), a running sandbox of the pool
 * with no network, which ends. Without `built`, it then runs. Otherwise `built` runs exactly once, never inside the
 * call, and must lead to sandbox_open or sandbox_fail_start. */
MUST_USE int sandbox_start(struct sandbox *self, struct sandbox *donor, sandbox_built_fn *built, void *arg,
                           struct error *err);

/* For sleep.c. */

void sandbox_open(struct sandbox *self);
/* A new sandbox ends. One that was waking sleeps on: see sandbox_wake_failure. */
void sandbox_fail_start(struct sandbox *self, const struct error *cause);
/* Makes calls wait, and lets them go on. */
void sandbox_settle(struct sandbox *self);
void sandbox_unsettle(struct sandbox *self);
/* Ends all that runs for a settling sandbox. `gone` runs exactly once, before observers are told; it may have ended. */
void sandbox_fall_asleep(struct sandbox *self, event_fn *gone, void *arg);
/* Tells the operator, and the next reply. */
void sandbox_report_failed_save(struct sandbox *self, const struct error *cause);

/* For everyone. */

struct sandbox *sandbox_ref(struct sandbox *self);
void sandbox_unref(struct sandbox **self);
void sandbox_observe(struct sandbox *self, struct sandbox_observer *observer);
/* Its observers that have this function, oldest first, so that calls of one kind can find each other.
 * Begin with NULL; NULL past the end. Not for use inside an observer. */
struct sandbox_observer *sandbox_next_observer(const struct sandbox *self,
                                               void (*changed)(struct sandbox_observer *, struct sandbox *),
                                               const struct sandbox_observer *after);
/* Returns -1 with ERR_GONE and the reason if the sandbox has ended. */
MUST_USE int sandbox_check_alive(const struct sandbox *self, struct error *err);

/* A reference that also holds off the idle clock. Calls hold their sandbox already. */
struct sandbox *sandbox_hold(struct sandbox *self);
void sandbox_release(struct sandbox **self);
int64_t sandbox_last_used_us(const struct sandbox *self);
unsigned sandbox_hold_count(const struct sandbox *self);
/* Around work that may change the files of a running sandbox, which must be held meanwhile. */
void sandbox_begin_work(struct sandbox *self);
void sandbox_end_work(struct sandbox *self);

/* Adds the CPU time that its jail has used since the last charge to its owner's use, and returns that. */
int64_t sandbox_charge_cpu(struct sandbox *self);

/* Whether it is between states, so that a call should wait for the next. */
bool sandbox_is_changing(const struct sandbox *self);
bool sandbox_is_paused(const struct sandbox *self);
/* Why the last attempt to wake it failed, or NULL. */
const struct error *sandbox_wake_failure(const struct sandbox *self);

/* command_start in this sandbox, with its environment and then `env` (may be NULL). `spec->cwd` may be NULL, or
 * relative to the home. */
struct command *sandbox_start_command(struct sandbox *self, const struct command_spec *spec, const json_t *env,
                                      const struct command_listener *listener, void *arg, struct error *err);
/* A sentence for the next run or command's reply. */
void sandbox_add_notice(struct sandbox *self, enum notice_code code, const char *sentence);
/* Its egress rules; NULL if it has no network. */
const json_t *sandbox_network(const struct sandbox *self);
/* For sandbox/files. Only while the sandbox is running or paused. */
struct file_root sandbox_file_root(const struct sandbox *self);
/* What GET answers. */
json_t *sandbox_describe(const struct sandbox *self);
/* Gives that to the feed's readers. */
void sandbox_publish(const struct sandbox *self);
/* A new array, oldest first. It needs no jail. */
json_t *sandbox_describe_contexts(const struct sandbox *self);

/* Moves the waiting notices to the end of `notices`. */
void sandbox_take_notices(struct sandbox *self, struct notices *notices);
/* True once, in a `default` sandbox that replaced an ended one. */
bool sandbox_take_state_lost(struct sandbox *self);
void sandbox_mark_state_lost(struct sandbox *self);
/* Whether its end costs its key's next `default` sandbox any state. One that never started held none. */
bool sandbox_holds_default_state(const struct sandbox *self);

/* Applies those of ttl_s (from now), idle_s, sleep_s and metadata that `args` has. */
MUST_USE int sandbox_update(struct sandbox *self, const json_t *args, struct error *err);
/* For ports.h. Steals `ports`. */
void sandbox_set_ports(struct sandbox *self, json_t *ports);
/* Freezes or thaws it. The lifetime and idle clocks stand still while it is paused. */
MUST_USE int sandbox_set_paused(struct sandbox *self, bool paused, struct error *err);
/* `reason` is a literal such as "deleted"; `detail` a clause such as "the sandbox was deleted". Safe to repeat. */
void sandbox_end(struct sandbox *self, const char *reason, const char *detail);
/* Ends it in this broker, and leaves a durable one's record and last save for whoever takes it up next, as having come
 * through `cause`. Others end as with sandbox_end. */
void sandbox_set_aside(struct sandbox *self, const char *cause, const char *reason, const char *detail);
bool sandbox_is_set_aside(const struct sandbox *self);
/* Whether it has ended and its last process is gone. Observers that were added after the end are told of that. */
bool sandbox_is_gone(const struct sandbox *self);
