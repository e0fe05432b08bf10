/* network.h: a profile's `network` object, and what it means for the code in a sandbox. */
#pragma once

#include "base/notices.h"
#include "base/schema.h"

/* The proxy's port on 127.0.0.1, inside the sandbox. */
#define EGRESS_PORT 3128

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
