/* sandbox_private.h: what the files that implement sandbox.h, the registry and the pool share. */
#pragma once

#include "base/events.h"
#include "broker/sandboxes/sandbox.h"

struct sandbox_context {
    struct list link;
    char *id;
    struct context *context;
};

struct sandbox_private {
    struct sandbox sandbox;
    struct list link; /* In the registry or the pool. */
    /* The sandbox has ended. Its owner drops the reference that sandbox_new gave. */
    void (*ended)(void *arg, struct sandbox *sandbox);
    void *ended_arg;
    unsigned references, holds;
    struct list observers;

    struct list contexts;
    struct context *spare; /* The default Python context, started in the pool and not yet asked for. */
    struct context *helper;
    unsigned helper_borrows;

    char *workspace_name;
    struct workspace *workspace;
    struct jail_request *listening;
    const json_t *network; /* The profile's, or NULL if it allows nothing or was given up. */
    struct egress *egress;
    json_t *enforced;
    struct notices notices;
    bool is_default, pauses_on_expiry, state_lost, gone;

    struct timer *clock;
    int64_t created_us, ended_us;
    int64_t expires_us;   /* expires_ms as a date, kept so that every description gives the same one. */
    double ttl_s, idle_s; /* 0 means none. */
    uint64_t expires_ms, used_ms, paused_ms; /* On clock_monotonic_ms. */

    const char *end_reason;
    struct error end_error; /* What later calls are told. */
};

/* A sandbox with no owner and no sandbox yet. The caller gets one reference. */
struct sandbox *sandbox_new(struct broker *broker, const struct profile *profile, const struct sandbox_limits *limits);
/* Gives it an owner, and the env, home, metadata and clocks of create_sandbox's `args`. */
void sandbox_claim(struct sandbox *self, struct principal *owner, const json_t *args);
/* Builds the sandbox, on the named workspace unless that is NULL. A failure after this returns ends the sandbox. */
MUST_USE int sandbox_start(struct sandbox *self, const char *workspace_name, struct error *err);
/* The profile's variables, the proxy's and the sandbox's own, as a new object. */
json_t *sandbox_variables(const struct sandbox *self);
void sandbox_tell_observers(struct sandbox *self);
/* Writes its ending to the store or, while it lives, what is to be read if the broker is killed. */
void sandbox_record(const struct sandbox *self);

/* sandbox_clock.c */
void sandbox_clock_claim(struct sandbox *self, const json_t *args);
MUST_USE int sandbox_clock_check(const struct broker *broker, const json_t *args, struct error *err);

/* sandbox_contexts.c */
/* Starts the default Python context ahead of its use. `started` runs exactly once, unless this fails. */
MUST_USE int sandbox_start_spare(struct sandbox *self,
                                 void (*started)(void *arg, json_t *reply, const struct error *err), void *arg,
                                 struct error *err);
void sandbox_destroy_contexts(struct sandbox *self, const char *reason);
