/* link.h: one channel to a kernel: a ZeroMQ socket behind a relay, giving checked messages in order. It takes a bounded
 * share of each turn of the loop, and parses large messages on the thread pool. */
#pragma once

#include "jmsg/message.h"
#include "kernel_mgr/transport/zmtp_meter.h"

#include <uv.h>

struct link;

struct link_config {
    uv_loop_t *loop;
    void *zmq;
    enum jmsg_channel channel;
    const char *key;      /* Copied. */
    const char *identity; /* The routing id, which shell and stdin must share. */
    size_t message_bytes;
};

/* None runs inside a link_* call, and the link may be destroyed from any. */
struct link_events {
    void (*connected)(void *arg);
    void (*message)(void *arg, struct jmsg *message);
    /* A message was too large, malformed or wrongly signed. */
    void (*dropped)(void *arg, const char *reason);
    /* At most once. `err` is NULL if the kernel hung up, and its last messages have then been delivered. */
    void (*closed)(void *arg, const struct error *err);
};

/* `events` must outlive it. */
struct link *link_new(const struct link_config *config, const struct link_events *events, void *arg, struct error *err);
void link_destroy(struct link **self);

/* Takes the connection to the kernel's socket. Messages sent before this wait for it. */
void link_attach(struct link *self, int fd);
/* ERR_RATE_LIMITED if the kernel has left too many messages unread. */
MUST_USE int link_send(struct link *self, struct jmsg *message, struct error *err);
