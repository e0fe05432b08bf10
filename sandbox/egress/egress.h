/* egress.h: a sandbox's only way out: an HTTP proxy that runs in the broker and listens inside the sandbox's otherwise
 * empty network. It opens TLS only to the hosts of a secret. Loop thread only. */
#pragma once

#include "sandbox/egress/network.h"

#include <uv.h>

struct authority;
struct egress;
struct gateway;

struct egress_config {
    uv_loop_t *loop;
    struct gateway *gateway;
    const json_t *network;
    const json_t *narrowing; /* May be NULL. */
    const char *sandbox_id;  /* For the log. */
    /* `notice` is a sentence for the model, given before the code sees the refusal. Code can cause any number of them.
     * Do not destroy the proxy from here. */
    void (*refused)(void *arg, const char *notice);
    /* For a sandbox with secrets: a new list of them, asked for at each connection, and the authority that it trusts,
     * which must outlast the proxy. */
    json_t *(*secrets)(void *arg);
    const struct authority *authority;
    void *arg;
};

/* Takes `listen_fd`, a TCP socket that listens on EGRESS_PORT inside the sandbox. */
struct egress *egress_new(int listen_fd, const struct egress_config *config);
/* Closes every connection. Safe on NULL. */
void egress_destroy(struct egress **self);
