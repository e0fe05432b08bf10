/* egress.h: a sandbox's only way out: an HTTP proxy (CONNECT and plain HTTP) that runs in the broker and listens
 * inside the sandbox's otherwise empty network. Loop thread only. */
#pragma once

#include "sandbox/egress/network.h"

#include <uv.h>

struct egress;

/* `notice` is a sentence for the model, given before the code sees the refusal. Code can cause any number of them.
 * Do not destroy the proxy from here. */
typedef void egress_refused_fn(void *arg, const char *notice);

/* Takes `listen_fd`, a TCP socket that listens on EGRESS_PORT inside the sandbox. `sandbox_id` is for the log. */
struct egress *egress_new(uv_loop_t *loop, int listen_fd, const json_t *network, const char *sandbox_id,
                          egress_refused_fn *refused, void *arg);
/* Closes every connection. Safe on NULL. */
void egress_destroy(struct egress **self);
