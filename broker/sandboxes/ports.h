/* ports.h: the TCP ports inside a sandbox: which its owner has exposed, and which have just begun to listen.
 * Loop thread only. */
#pragma once

#include "base/events.h"
#include "broker/sandboxes/sandbox.h"

#define MAX_EXPOSED_PORTS 32

/* {token, public}, or NULL if it is not exposed. */
const json_t *ports_find(const struct sandbox *sandbox, uint16_t port);
/* A port that is exposed already keeps its token. */
MUST_USE int ports_expose(struct sandbox *sandbox, uint16_t port, bool is_public, struct error *err);
void ports_close(struct sandbox *sandbox, uint16_t port);
/* Whether a request needs no token. */
bool ports_is_public(const struct sandbox *sandbox, uint16_t port);
/* Refuses the port of the egress proxy, through which a visitor could use the sandbox's network and secrets. */
MUST_USE int ports_check_reachable(uint16_t port, struct error *err);

/* Adds to `notices` one for each port that listens, did not at the last look, and is not exposed. Returns false
 * if there is nothing to look for. Otherwise `done` runs exactly once, never inside the call. */
bool ports_look(struct sandbox *sandbox, struct notices *notices, event_fn *done, void *arg);
