/* box_private.h: what the files that implement box.h, the registry and the pool share. */
#pragma once

#include "base/events.h"
#include "broker/core/box.h"

struct box_context {
    struct list link;
    char *id;
    struct context *context;
};

struct box_private {
    struct box box;
    struct list link; /* In the registry or the pool. */
    /* The box has ended. Its owner drops the reference that box_new gave. */
    void (*ended)(void *arg, struct box *box);
    void *ended_arg;
    unsigned references, holds;
    struct list observers;

    struct list contexts;
    struct context *spare; /* The default Python context, started in the pool and not yet asked for. */
    struct context *helper;
    unsigned helper_borrows;

    char *workspace_name;
    struct workspace *workspace;
    struct sandbox_request *listening;
    const json_t *network; /* The profile's, or NULL if it allows nothing or was given up. */
    struct egress *egress;
    json_t *enforced;
    json_t *notices;
    bool is_default, pauses_on_expiry, state_lost, gone;

    struct timer *clock;
    int64_t created_us, ended_us;
    int64_t expires_us;   /* expires_ms as a date, kept so that every description gives the same one. */
    double ttl_s, idle_s; /* 0 means none. */
    uint64_t expires_ms, used_ms, paused_ms; /* On clock_monotonic_ms. */

    const char *end_reason;
    struct error end_error; /* What later calls are told. */
};

/* A box with no owner and no sandbox yet. The caller gets one reference. */
struct box *box_new(struct broker *broker, const struct profile *profile, const struct box_limits *limits);
/* Gives it an owner, and the env, home, metadata and clocks of create_sandbox's `args`. */
void box_claim(struct box *self, struct principal *owner, const json_t *args);
/* Builds the sandbox, on the named workspace unless that is NULL. A failure after this returns ends the box. */
MUST_USE int box_start(struct box *self, const char *workspace_name, struct error *err);
/* The profile's variables, the proxy's and the sandbox's own, as a new object. */
json_t *box_variables(const struct box *self);
void box_tell_observers(struct box *self);
/* Writes its ending to the store or, while it lives, what is to be read if the broker is killed. */
void box_record(const struct box *self);

/* box_clock.c */
void box_clock_claim(struct box *self, const json_t *args);
MUST_USE int box_clock_check(const struct broker *broker, const json_t *args, struct error *err);

/* box_contexts.c */
/* Starts the default Python context ahead of its use. `started` runs exactly once, unless this fails. */
MUST_USE int box_start_spare(struct box *self, void (*started)(void *arg, json_t *reply, const struct error *err),
                             void *arg, struct error *err);
void box_destroy_contexts(struct box *self, const char *reason);
