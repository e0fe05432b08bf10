/* gateway_link.h: a client's WebSocket to one context, through a server's Jupyter gateway. */
#pragma once

#include "base/error.h"
#include "jmsg/message.h"

struct gateway_link;

/* Blocks until it is attached. `url` is the server's, over HTTP or HTTPS. */
struct gateway_link *gateway_link_new(const char *url, const char *key, const char *sandbox_id, const char *context_id,
                                      struct error *err);
void gateway_link_destroy(struct gateway_link **self);

/* Poll it for reading, but only after gateway_link_receive has returned 0. */
int gateway_link_fd(const struct gateway_link *self);
/* Never blocks. Returns 1 with a new message, 0 if none has arrived, or -1 with the reason that the link has ended. */
MUST_USE int gateway_link_receive(struct gateway_link *self, struct jmsg **message, enum jmsg_channel *channel,
                                  struct error *err);
/* Blocks until the bytes are out. */
MUST_USE int gateway_link_send(struct gateway_link *self, enum jmsg_channel channel, struct jmsg *message,
                               struct error *err);
