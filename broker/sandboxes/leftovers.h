/* leftovers.h: output pipes that outlive their command, because a background child holds them. Closing them would
 * kill that child at its next write, so they are emptied instead, at a bounded rate. */
#pragma once

#include <uv.h>

struct leftovers;

struct leftovers *leftovers_new(uv_loop_t *loop);
/* Takes `fd`. Past 32 pipes, the oldest is closed. */
void leftovers_add(struct leftovers *self, int fd);
void leftovers_destroy(struct leftovers **self);
