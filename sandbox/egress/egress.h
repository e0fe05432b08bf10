/* egress.h: a sandbox's only way out: an HTTP proxy (CONNECT and plain HTTP) that runs in the broker and listens
 * inside the sandbox's otherwise empty network. Loop thread only. */
#pragma once

#include "base/notices.h"
#include "base/schema.h"

#include <uv.h>

/* On 127.0.0.1, inside the sandbox. */
#define EGRESS_PORT 3128

struct egress;

/* The members of a profile's `network` object: {allow, allow_private, max_connections, max_transfer_mb}.
 * Every `network` below has been checked against these. `--allow-host X` is one more entry of `allow`. */
extern const struct field egress_fields[];

/* Whether `network` (may be NULL) allows anything. If not, the sandbox needs no proxy. */
bool egress_wanted(const json_t *network);
/* A new object of the variables that every process of the sandbox needs: HTTP_PROXY, NO_PROXY and the like. */
json_t *egress_environment(const json_t *network);

/* Adds a notice if the reply of a run or a command shows code that tried to connect without the proxy, or
 * in a sandbox that has none. */
void egress_explain_failure(const json_t *network, const json_t *reply, struct notices *notices);

/* `notice` is a sentence for the model, given before the code sees the refusal. Code can cause any number of them.
 * Do not destroy the proxy from here. */
typedef void egress_refused_fn(void *arg, const char *notice);

/* Takes `listen_fd`, a TCP socket that listens on EGRESS_PORT inside the sandbox. `sandbox_id` is for the log. */
struct egress *egress_new(uv_loop_t *loop, int listen_fd, const json_t *network, const char *sandbox_id,
                          egress_refused_fn *refused, void *arg);
/* Closes every connection. Safe on NULL. */
void egress_destroy(struct egress **self);
