/* network.h: a profile's `network` object, and what it means for the code in a sandbox. */
#pragma once

#include "base/notices.h"
#include "base/schema.h"
#include "sandbox/wire/spec.h"

/* The proxy's port on 127.0.0.1, inside the sandbox. */
#define EGRESS_PORT 3128
/* Inside a sandbox that must trust more than the system's roots: those, and the others. */
#define EGRESS_BUNDLE SANDBOX_RUN "/ca-bundle.pem"

/* The members of a profile's `network` object: {allow, allow_private, max_connections, max_transfer_mb}.
 * Every `network` below has been checked against these. `--allow-host X` is one more entry of `allow`. */
extern const struct field egress_fields[];

/* What one sandbox gives up of its profile's network: {deny, except}, with entries like those of `allow`. */
#define NARROWING_FIELD                                                                                                \
    {                                                                                                                  \
        .name = "narrow_network", .type = FIELD_OBJECT, .fields = narrowing_fields, .internal = true,                  \
        .help = "Gives up a part of the network that the profile allows."                                              \
    }
extern const struct field narrowing_fields[];

/* Whether `network` (may be NULL) allows anything. If not, the sandbox needs no proxy. */
bool egress_wanted(const json_t *network);
/* A new object of the variables that every process of the sandbox needs: HTTP_PROXY, NO_PROXY and the like. */
json_t *egress_environment(const json_t *network);
/* A new object of the variables that make programs trust EGRESS_BUNDLE. */
json_t *egress_trust_environment(void);

/* Adds a notice if the reply of a run or a command shows code that tried to connect without the proxy, or
 * in a sandbox that has none. */
void egress_explain_failure(const json_t *network, const json_t *reply, struct notices *notices);
