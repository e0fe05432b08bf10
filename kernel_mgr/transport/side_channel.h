/* side_channel.h: the socket on descriptor 3 of our Python kernel: one JSON object a line, with descriptors attached.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <uv.h>

#define SIDE_CHANNEL_MAX_FDS 2

struct side_channel;

/* `message` is NULL, once, when the peer has hung up or sent something else. The channel may be destroyed from here. */
typedef void side_channel_fn(void *arg, const json_t *message);

/* Sets `*far_end` to the descriptor for the process. */
struct side_channel *side_channel_new(uv_loop_t *loop, int *far_end, side_channel_fn *receive, void *arg,
                                      struct error *err);
void side_channel_destroy(struct side_channel **self);

/* Borrows `fds`. Fails once the hang-up has been reported, or if the peer has not yet read an earlier line. */
MUST_USE int side_channel_send(struct side_channel *self, const json_t *message, const int *fds, size_t fd_count,
                               struct error *err);
