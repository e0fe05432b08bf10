/* channel.h: the broker's end of a socket to one of the small executables. Sending never blocks or fails. */
#pragma once

#include "base/events.h"
#include "sandbox/wire/message.h"

struct channel;

enum channel_result { CHANNEL_EMPTY, CHANNEL_MESSAGE, CHANNEL_CLOSED };

/* `readable` runs while there is something to receive. The caller owns `*peer`, the other end. */
struct channel *channel_new(uv_loop_t *loop, event_fn *readable, void *arg, int *peer, struct error *err);
/* Takes `fd`. */
struct channel *channel_from_socket(uv_loop_t *loop, int fd, event_fn *readable, void *arg);
void channel_destroy(struct channel **self);

/* Borrows `fds`, which may be NULL. What a departed peer cannot receive is dropped. */
void channel_send(struct channel *self, const struct message *message, const struct message_fds *fds);
/* The peer reads an end of file, and can still answer. */
void channel_hang_up(struct channel *self);
/* After CHANNEL_CLOSED, `readable` runs no more. A NULL channel is empty. */
enum channel_result channel_receive(struct channel *self, struct message *message, struct message_fds *fds);

/* A close-on-exec SOCK_SEQPACKET pair. */
MUST_USE int channel_socket_pair(int fds[2], struct error *err);
/* Appends a copy of `fd`, or of /dev/null if it is -1. */
MUST_USE int channel_fds_add_copy(struct message_fds *fds, int fd, struct error *err);
