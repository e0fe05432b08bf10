/* lane.h: one channel's requests from one connection, served in order. Only one at a time is with the context, so other
 * callers take turns with a frontend's "run all", and the cells behind a failure can be aborted. */
#pragma once

#include "base/list.h"
#include "broker/calls/call.h"
#include "broker/sandboxes/frontend.h"

struct connection;

struct lane_request {
    struct list link;
    struct jmsg *message; /* Screened. */
    bool stops_on_error;
    size_t weight; /* The memory that it holds. */
};

struct lane {
    struct connection *connection;
    struct list waiting;
    size_t waiting_weight;

    /* The request that has a call, if any. */
    struct call *call;
    struct sink sink;
    struct frontend_cell current;
    struct jmsg *answered_prompt; /* For an input_reply. */
    bool stops_on_error;
    bool started, replied, idled; /* What the kernel has said of it. */
};

void lane_init(struct lane *self, struct connection *connection, enum jmsg_channel channel);
/* Takes the request, and its message. */
void lane_push(struct lane *self, struct lane_request *request);
/* Sees each of the kernel's messages before the frontend does. */
void lane_observe(struct lane *self, const struct jmsg *message);
/* Aborts the lane's cells if none of them is running yet. Returns whether there were any. */
bool lane_withdraw(struct lane *self);
/* Forgets what waits. The current call goes on. */
void lane_clear(struct lane *self);
/* Leaves the current call. */
void lane_leave(struct lane *self);
