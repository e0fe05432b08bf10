/* box.h: a sandbox as its users know it: an id, an owner, clocks, contexts and tasks, over one `struct sandbox`.
 * The registry makes and ends boxes. A reference keeps the struct valid, not the sandbox: after any wait, check again.
 * Loop thread only. Fields are read-only outside core. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/string_list.h"
#include "broker/core/broker.h"
#include "broker/core/profile.h"
#include "sandbox/files/files.h"

#define BOX_ID_SIZE 64
#define BOX_TOKEN_SIZE 49

struct box;
struct context;

enum box_state { BOX_STARTING, BOX_RUNNING, BOX_PAUSED, BOX_ENDED };

/* Embed it, set `changed`, and pass it to box_observe. Stop with list_remove(&observer->link), at any time. */
struct box_observer {
    struct list link;
    /* The state has changed. For BOX_ENDED it runs before `sandbox` and `tracker` are destroyed, already unlinked. */
    void (*changed)(struct box_observer *self, struct box *box);
};

struct box {
    struct broker *broker;
    char id[BOX_ID_SIZE];
    char access_token[BOX_TOKEN_SIZE]; /* A secret that stands for the owner's key, on this sandbox alone. */
    enum box_state state;
    struct principal *owner;
    const struct profile *profile;
    struct box_limits limits;
    const char *home; /* "/workspace" or "/home/user": the same folder. Relative paths start here. */
    json_t *env, *metadata;
    struct sandbox *sandbox;         /* NULL once ended. */
    struct file_tracker *tracker;    /* NULL while starting, and once ended. */
    struct leftovers *leftovers;     /* For command_spec. */
    struct process_table *processes; /* Kept by ops/processes.c. */
    size_t watch_count;              /* Kept by ops/files_watch.c. */
    struct box_private *internals;   /* See box_private.h. */
};

struct box *box_ref(struct box *self);
void box_unref(struct box **self);
void box_observe(struct box *self, struct box_observer *observer);
/* Returns -1 with ERR_GONE and the reason if the box has ended. */
MUST_USE int box_check_alive(const struct box *self, struct error *err);

/* A reference that also holds off the idle clock. Calls hold their box already. */
struct box *box_hold(struct box *self);
void box_release(struct box **self);

/* Appends NAME=value for a process: the base environment, then the sandbox's `env`, then `call_env` (may be NULL). */
void box_environment(const struct box *self, const json_t *call_env, struct strings *out);
/* A sentence for the next run or command's reply. */
void box_add_notice(struct box *self, const char *notice);
/* Its egress rules; NULL if it has no network. */
const json_t *box_network(const struct box *self);
/* For sandbox/files. Only while the box is running or paused. */
struct file_root box_file_root(const struct box *self);
/* What GET answers. */
json_t *box_describe(const struct box *self);

/* Moves the waiting notices to the end of the array `notices`. */
void box_take_notices(struct box *self, json_t *notices);
/* True once, in a `default` sandbox that replaced an ended one. */
bool box_take_state_lost(struct box *self);

/* Applies those of ttl_s (from now), idle_s and metadata that `args` has. */
MUST_USE int box_update(struct box *self, const json_t *args, struct error *err);
/* Freezes or thaws it. The lifetime and idle clocks stand still while it is paused. */
MUST_USE int box_set_paused(struct box *self, bool paused, struct error *err);
/* `reason` is a literal such as "deleted"; `detail` a clause such as "the sandbox was deleted". Safe to repeat. */
void box_end(struct box *self, const char *reason, const char *detail);
/* Whether it has ended and its last process is gone. Observers that were added after the end are told of that. */
bool box_is_gone(const struct box *self);

/* Contexts belong to their box, and are destroyed when deleted or when it ends. Look them up again after any wait. */

/* NULL if there is none. */
struct context *box_context(const struct box *self, const char *context_id);
/* Oldest first; NULL past the end. `context_id` may be NULL. */
struct context *box_context_at(const struct box *self, size_t index, const char **context_id);
/* Whether one more context or checkpoint fits (409 if not), and `context_id` (may be NULL) is free (409 if not). */
MUST_USE int box_check_room(const struct box *self, const char *context_id, struct error *err);
/* Takes `context`. Call box_check_room first, in the same turn of the loop. */
void box_add_context(struct box *self, const char *context_id, struct context *context);
/* Makes a context, whose kernel starts on demand. `cwd` may be NULL, or relative to the home. */
struct context *box_new_context(struct box *self, const char *context_id, const char *language, const char *cwd,
                                struct error *err);
/* Destroys it, giving `reason` to its running call. Does nothing if there is none. */
void box_remove_context(struct box *self, const char *context_id, const char *reason);
/* A Python context that users never see, for work on their behalf. It starts on demand, and its kernel ends when each
 * borrow has been returned. */
struct context *box_borrow_helper(struct box *self, struct error *err);
void box_return_helper(struct box *self);
