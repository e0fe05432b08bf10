/* tunnel.h: bytes both ways between two sockets, with one bounded buffer each way. Loop thread only. */
#pragma once

#include "base/events.h"

struct tunnel;

struct tunnel_end {
    int fd;            /* Borrowed until tunnel_destroy, and watched by nobody else. */
    const char *early; /* What had been read from it already. Copied. */
    size_t early_size;
};

/* `ended` runs once, when either end has closed and what it sent has been passed on. It may destroy the tunnel. */
struct tunnel *tunnel_new(uv_loop_t *loop, const struct tunnel_end ends[2], event_fn *ended, void *arg);
void tunnel_destroy(struct tunnel **self);
