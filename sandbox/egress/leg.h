/* leg.h: one of a proxied connection's two halves: a non-blocking socket, which may begin to speak TLS. Loop thread
 * only. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/events.h"

#include <openssl/types.h>
#include <stdbool.h>

struct leg {
    int fd; /* -1 until it is opened. */
    struct watch *watch;
    SSL *tls;
    struct buffer unsent; /* As it will be on the wire. */
    struct buffer held;   /* Until the handshake is done. */
    bool ended;           /* The peer will send no more. */
    bool was_cut;         /* And that without the notice by which TLS shows that nothing is missing. */
    enum { LEG_OPEN, LEG_ENDING, LEG_CUTTING, LEG_SHUT } output;
};

/* Takes `fd`. What was sent earlier is still queued. */
void leg_open(struct leg *self, uv_loop_t *loop, int fd, watch_fn *ready, void *arg);
/* Safe to repeat. */
void leg_close(struct leg *self);
/* Takes `tls`. `first` are bytes that were read before. What is already queued goes out in clear. */
MUST_USE int leg_start_tls(struct leg *self, SSL *tls, const struct buffer *first, struct error *err);
bool leg_is_shaking_hands(const struct leg *self);

/* Reads the socket once, and appends what that gives, which may be nothing. */
MUST_USE int leg_receive(struct leg *self, struct buffer *out, struct error *err);
void leg_send(struct leg *self, const char *data, size_t size);
/* Ends the output after what is queued. `cut` withholds TLS's notice. */
void leg_end(struct leg *self, bool cut);
/* Writes what the socket takes. Returns -1 if the peer has gone. */
MUST_USE int leg_flush(struct leg *self);
/* While this holds, give it no more. */
bool leg_is_backed_up(const struct leg *self);
/* Asks for the events that it needs. */
void leg_await(struct leg *self, bool input);
