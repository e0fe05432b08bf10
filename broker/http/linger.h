/* linger.h: closing a socket whose client is still sending. A plain close would reset the connection, and the client
 * would see a broken pipe instead of our refusal. So what it sends is thrown away for a few seconds first. */
#pragma once

#include <uv.h>

struct lingerers;

struct lingerers *lingerers_new(uv_loop_t *loop);
/* Duplicates `fd`, unless too many sockets linger already. */
void lingerers_add(struct lingerers *self, int fd);
void lingerers_destroy(struct lingerers **self);
