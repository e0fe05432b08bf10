/* channels.h: the links to one kernel, dialled from inside its sandbox. Shell and iopub are opened at once; control and
 * stdin, which cost descriptors that most kernels never need, on first use. */
#pragma once

#include "kernel_mgr/transport/link.h"
#include "sandbox/client/jail.h"

#define KERNEL_KEY_SIZE 65
#define KERNEL_PREFIX_SIZE 64

struct channels;

/* A kernel listens on five consecutive ports: the channels in their order, then the heartbeat. */
struct kernel_address {
    char key[KERNEL_KEY_SIZE];
    char ipc_prefix[KERNEL_PREFIX_SIZE]; /* Empty for TCP. */
    uint16_t first_port;
};

struct channels_config {
    uv_loop_t *loop;
    void *zmq;
    struct jail *jail;
    struct kernel_address address;
    size_t message_bytes;
};

/* None runs inside a channels_* call, and the channels may be destroyed from any. */
struct channels_events {
    /* A channel has connected, or control or stdin has failed to. */
    void (*settled)(void *arg);
    void (*message)(void *arg, enum jmsg_channel channel, struct jmsg *message);
    void (*dropped)(void *arg, const char *reason);
    /* Shell or iopub has ended: see link.h. */
    void (*closed)(void *arg, const struct error *err);
};

/* Dials until the kernel listens, however long that takes. `events` must outlive it. */
struct channels *channels_new(const struct channels_config *config, const struct channels_events *events, void *arg,
                              struct error *err);
void channels_destroy(struct channels **self);

/* Opens the channel if need be. Returns false while it is still connecting. */
bool channels_settle(struct channels *self, enum jmsg_channel channel);
MUST_USE int channels_send(struct channels *self, enum jmsg_channel channel, struct jmsg *message, struct error *err);
/* Whether shell or iopub may yet deliver a message. */
bool channels_are_live(const struct channels *self);
/* The text of a connection file. */
char *kernel_address_file(const struct kernel_address *self);
