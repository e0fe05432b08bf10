/* exchange.h: conversations with a jail's pid 1, one for each process or socket asked of it. They share one channel,
 * and each message carries the id of its exchange. */
#pragma once

#include "base/list.h"
#include "sandbox/client/channel.h"

/* Initialise `open`. */
struct exchanges {
    struct channel *channel; /* NULL once pid 1 has ended. */
    struct list open;
    uint32_t last_id;
};

struct exchange {
    struct list link;
    struct exchanges *owner; /* NULL once it has ended or been abandoned. */
    uint32_t id;
    const struct exchange_type *type;
};

struct exchange_type {
    void (*answered)(struct exchange *self, const struct message *message, struct message_fds *fds);
    /* May be NULL. Must not call back. */
    void (*jail_ready)(struct exchange *self);
    /* It has already ended. `err` is NULL if the jail was destroyed, and no callback may run then. */
    void (*abandoned)(struct exchange *self, const struct error *err);
};

void exchange_begin(struct exchange *self, struct exchanges *owner, const struct exchange_type *type);
/* Fills in the id. Does nothing after the end. */
void exchange_send(const struct exchange *self, struct message message, const struct message_fds *fds);
/* Safe to repeat. */
void exchange_end(struct exchange *self);

/* Each runs its callback of exchange_type. */
void exchanges_answer(struct exchanges *self, const struct message *message, struct message_fds *fds);
void exchanges_report_ready(struct exchanges *self);
void exchanges_abandon(struct exchanges *self, const struct error *err);
