/* lookup.h: resolving names. A lookup holds a thread that all sandboxes share and cannot be stopped, so each sandbox
 * has a resolver that runs one at a time. */
#pragma once

#include <uv.h>

struct lookup;
struct resolver;

struct resolver *resolver_new(uv_loop_t *loop);
/* Cancel its lookups first. One that is still running outlives it. */
void resolver_destroy(struct resolver **address);

/* `status` is 0 or a libuv error. */
typedef void lookup_fn(void *arg, int status, const struct addrinfo *addresses);
/* The handle is valid until `done` has run, never inside this call, or it is cancelled. */
struct lookup *lookup_start(struct resolver *resolver, const char *host, lookup_fn *done, void *arg);
/* Safe on NULL. */
void lookup_cancel(struct lookup **self);
