/* dial.h: connecting to whichever of a host's addresses answers first (RFC 8305). Loop thread only. */
#pragma once

#include "sandbox/egress/address.h"

#include <uv.h>

#define DIAL_MAX_ADDRESSES 8

struct dial;

/* Addresses in the resolver's order. A zeroed struct is empty. */
struct candidates {
    struct address by_family[2][DIAL_MAX_ADDRESSES]; /* The family of the first address comes first. */
    size_t counts[2];
};

/* Whether candidates_add would keep it. Each family has room of its own, so that one cannot crowd out the other. */
bool candidates_have_room(const struct candidates *self, const struct address *address);
void candidates_add(struct candidates *self, const struct address *address);

/* Owns `fd`, which is connected to `address`; or gets -1 and an errno. It may destroy the dial. */
typedef void dial_fn(void *arg, int fd, const struct address *address, int failure);
/* `candidates` is not empty. `done` runs at most once, and never inside this call. */
struct dial *dial_new(uv_loop_t *loop, const struct candidates *candidates, int port, dial_fn *done, void *arg);
/* Safe on NULL. */
void dial_destroy(struct dial **self);
