/* sandbox.h: a sandbox as its users know it: an id, an owner, clocks, contexts and tasks, over one `struct jail`.
 * The registry makes and ends sandboxes. A reference keeps the struct valid, not the sandbox: after any wait, check
 * again. Loop thread only. Fields are read-only outside core. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/notices.h"
#include "base/string_list.h"
#include "broker/broker.h"
#include "broker/sandboxes/profile.h"
#include "sandbox/files/files.h"

#define SANDBOX_ID_SIZE 64
#define SANDBOX_TOKEN_SIZE 49

struct sandbox;
struct context;

enum sandbox_state { SANDBOX_STARTING, SANDBOX_RUNNING, SANDBOX_PAUSED, SANDBOX_ENDED };

/* Embed it, set `changed`, and pass it to sandbox_observe. Stop with list_remove(&observer->link), at any time. */
struct sandbox_observer {
    struct list link;
    /* The state has changed. For SANDBOX_ENDED it runs before `jail` and `tracker` are destroyed, already unlinked. */
    void (*changed)(struct sandbox_observer *self, struct sandbox *sandbox);
};

struct sandbox {
    struct broker *broker;
    char id[SANDBOX_ID_SIZE];
    char access_token[SANDBOX_TOKEN_SIZE]; /* A secret that stands for the owner's key, on this sandbox alone. */
    enum sandbox_state state;
    struct principal *owner;
    const struct profile *profile;
    struct sandbox_limits limits;
    const char *home; /* "/workspace" or "/home/user": the same folder. Relative paths start here. */
    json_t *env, *metadata;
    struct jail *jail;                 /* NULL once ended. */
    struct file_tracker *tracker;      /* NULL while starting, and once ended. */
    struct leftovers *leftovers;       /* For command_spec. */
    struct process_table *processes;   /* Kept by ops/processes.c. */
    size_t watch_count;                /* Kept by ops/files/watch.c. */
    struct writing *uploads;           /* ops/files/write.c's. */
    struct sandbox_private *internals; /* See sandbox_private.h. */
};

struct sandbox *sandbox_ref(struct sandbox *self);
void sandbox_unref(struct sandbox **self);
void sandbox_observe(struct sandbox *self, struct sandbox_observer *observer);
/* Returns -1 with ERR_GONE and the reason if the sandbox has ended. */
MUST_USE int sandbox_check_alive(const struct sandbox *self, struct error *err);

/* A reference that also holds off the idle clock. Calls hold their sandbox already. */
struct sandbox *sandbox_hold(struct sandbox *self);
void sandbox_release(struct sandbox **self);

/* Appends NAME=value for a process: the base environment, then the sandbox's `env`, then `call_env` (may be NULL). */
void sandbox_environment(const struct sandbox *self, const json_t *call_env, struct strings *out);
/* A sentence for the next run or command's reply. */
void sandbox_add_notice(struct sandbox *self, enum notice_code code, const char *sentence);
/* Its egress rules; NULL if it has no network. */
const json_t *sandbox_network(const struct sandbox *self);
/* For sandbox/files. Only while the sandbox is running or paused. */
struct file_root sandbox_file_root(const struct sandbox *self);
/* What GET answers. */
json_t *sandbox_describe(const struct sandbox *self);

/* Moves the waiting notices to the end of `notices`. */
void sandbox_take_notices(struct sandbox *self, struct notices *notices);
/* True once, in a `default` sandbox that replaced an ended one. */
bool sandbox_take_state_lost(struct sandbox *self);

/* Applies those of ttl_s (from now), idle_s and metadata that `args` has. */
MUST_USE int sandbox_update(struct sandbox *self, const json_t *args, struct error *err);
/* Freezes or thaws it. The lifetime and idle clocks stand still while it is paused. */
MUST_USE int sandbox_set_paused(struct sandbox *self, bool paused, struct error *err);
/* `reason` is a literal such as "deleted"; `detail` a clause such as "the sandbox was deleted". Safe to repeat. */
void sandbox_end(struct sandbox *self, const char *reason, const char *detail);
/* Whether it has ended and its last process is gone. Observers that were added after the end are told of that. */
bool sandbox_is_gone(const struct sandbox *self);

/* Contexts belong to their sandbox, and are destroyed when deleted or when it ends. Look them up again after any wait.
 */

/* NULL if there is none. */
struct context *sandbox_context(const struct sandbox *self, const char *context_id);
/* Oldest first; NULL past the end. `context_id` may be NULL. */
struct context *sandbox_context_at(const struct sandbox *self, size_t index, const char **context_id);
/* Whether one more context or checkpoint fits (409 if not), and `context_id` (may be NULL) is free (409 if not). */
MUST_USE int sandbox_check_room(const struct sandbox *self, const char *context_id, struct error *err);
/* Takes `context`. Call sandbox_check_room first, in the same turn of the loop. */
void sandbox_add_context(struct sandbox *self, const char *context_id, struct context *context);
/* Makes a context, whose kernel starts on demand. `cwd` may be NULL, or relative to the home. */
struct context *sandbox_new_context(struct sandbox *self, const char *context_id, const char *language, const char *cwd,
                                    struct error *err);
/* Destroys it, giving `reason` to its running call. Does nothing if there is none. */
void sandbox_remove_context(struct sandbox *self, const char *context_id, const char *reason);
/* A Python context that users never see, for work on their behalf. It starts on demand, and its kernel ends when each
 * borrow has been returned. */
struct context *sandbox_borrow_helper(struct sandbox *self, struct error *err);
void sandbox_return_helper(struct sandbox *self);
