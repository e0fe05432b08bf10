/* transport.h: how a client reaches a broker: the interface, and its two kinds, in this process and over HTTP. */
#pragma once

#include "broker/calls/operation.h"
#include "broker/cli/client/client.h"

/* One call in progress. Once it has ended, either `reply` is set or `err` is. */
struct pending_call {
    const struct operation *operation;
    const struct client_call *call;
    bool ended;
    json_t *reply;
    struct error err;
    void *state; /* The transport's. */
};

struct transport {
    void (*begin)(struct transport *self, struct pending_call *pending);
    /* Blocks until something has happened, or `wake_fd` (may be -1) is readable. */
    void (*advance)(struct transport *self, struct pending_call *pending, int wake_fd);
    /* Frees the call's state. One that has not ended is abandoned, which interrupts its work. */
    void (*finish)(struct transport *self, struct pending_call *pending);
    void (*destroy)(struct transport *self);
    /* Optional. Whether the broker can no longer run anything. */
    bool (*is_broken)(const struct transport *self);
};

struct transport *local_transport_new(const struct broker_flags *flags, struct error *err);
struct transport *local_transport_to(struct local_broker *borrowed);
/* Borrows both strings. */
struct transport *remote_transport_new(const char *url, const char *key);
