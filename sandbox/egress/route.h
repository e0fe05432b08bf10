/* route.h: from a destination that the rules allow to a connected socket: resolving, checking the addresses, dialling,
 * and asking the upstream proxy for a tunnel. Loop thread only. */
#pragma once

#include "sandbox/egress/gateway.h"
#include "sandbox/egress/lookup.h"
#include "sandbox/egress/rules.h"

struct route;

/* All is borrowed for the route's life. */
struct route_request {
    uv_loop_t *loop;
    struct resolver *resolver;
    const struct rules *rules;
    const struct destination *destination;
    const struct upstream *upstream; /* NULL to dial the destination itself. */
    bool wants_tunnel;               /* Without it, the socket leads to the upstream proxy. */
};

struct route_events {
    /* Owns `fd`. `is_loopback` says that the destination was reached without leaving this machine. */
    void (*opened)(void *arg, int fd, bool is_loopback);
    /* `reason` is fit for a status line. */
    void (*failed)(void *arg, int status, const char *reason);
};

/* One of the events runs, once, and never inside this call. It may destroy the route. */
struct route *route_new(const struct route_request *request, const struct route_events *events, void *arg);
/* Safe on NULL. */
void route_destroy(struct route **self);
