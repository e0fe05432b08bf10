/* relay.h: joins a connection into a sandbox to a private endpoint for one ZeroMQ socket, through a zmtp_meter. libzmq
 * thus never resolves a path that user code controls, and never holds an unbounded message. */
#pragma once

#include "kernel_mgr/transport/zmtp_meter.h"

#include <uv.h>

struct relay;

/* The relay may be destroyed from either. */
struct relay_events {
    /* Both ends have finished the ZMTP handshake. */
    void (*connected)(void *arg);
    /* At most once. `err` is NULL if the kernel hung up; all that it sent before has then been passed on. */
    void (*closed)(void *arg, const struct error *err);
};

/* `events` must outlive it. */
struct relay *relay_new(uv_loop_t *loop, const struct zmtp_limits *limits, const struct relay_events *events, void *arg,
                        struct error *err);
void relay_destroy(struct relay **self);

/* For zmq_connect. It takes one connection, from this process only. */
const char *relay_endpoint(const struct relay *self);
/* Takes the kernel's end. Call it once. */
void relay_attach(struct relay *self, int fd);
/* While paused, nothing more is read from the kernel. */
void relay_pause(struct relay *self, bool paused);
const struct zmtp_meter *relay_meter(const struct relay *self);
