/* chain.h: the calls that a door makes for one client, one after another. Embed it in the door's own state.
 * Loop thread only. */
#pragma once

#include "broker/calls/call.h"

struct chain;

/* As a sink's `done`. It may start the next call, or free the chain. */
typedef void chain_next_fn(struct chain *self, int status, const json_t *reply, const struct error *err);

struct chain {
    struct broker *broker;
    const char *door;
    struct principal *principal; /* Owned. */
    char *request_id;
    json_t *scope;     /* Optional and owned: arguments that every call gets, such as `sandbox_id`. */
    struct sink sink;  /* Set any callback but `done`. */
    struct call *call; /* NULL between calls. */
    chain_next_fn *next;
};

/* `door` is a literal for the logs and the audit. `principal` and `request_id` may be NULL. */
void chain_init(struct chain *self, struct broker *broker, const char *door, struct principal *principal,
                const char *request_id);
/* A chain for the same client and scope, which may outlive `from`. */
void chain_branch(struct chain *self, const struct chain *from);
/* Leaves any call. */
void chain_free(struct chain *self);

/* Starts the named operation, which must exist. Steals `args`, which may be NULL. */
void chain_call(struct chain *self, const char *operation, json_t *args, chain_next_fn *next);
/* The same, with the options of a request. With no `next` the call goes its own way, beside any other. */
void chain_start(struct chain *self, const char *operation, struct call_request request, chain_next_fn *next);
/* `next` will not run. Safe between calls. */
void chain_leave(struct chain *self);
