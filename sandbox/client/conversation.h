/* conversation.h: talking to a jail's pid 1, in one conversation for each process or socket asked of it. They share one
 * channel, and each message carries the id of its conversation. */
#pragma once

#include "base/list.h"
#include "sandbox/client/channel.h"

/* Initialise `open`. */
struct conversations {
    struct channel *channel; /* NULL once pid 1 has ended. */
    struct list open;
    uint32_t last_id;
};

struct conversation {
    struct list link;
    struct conversations *owner; /* NULL once it has ended or been abandoned. */
    uint32_t id;
    const struct conversation_type *type;
};

struct conversation_type {
    void (*answered)(struct conversation *self, const struct message *message, struct message_fds *fds);
    /* May be NULL. Must not call back. */
    void (*jail_ready)(struct conversation *self);
    /* It has already ended. `err` is NULL if the jail was destroyed, and no callback may run then. */
    void (*abandoned)(struct conversation *self, const struct error *err);
};

void conversation_begin(struct conversation *self, struct conversations *owner, const struct conversation_type *type);
/* Fills in the id. Does nothing after the end. */
void conversation_send(const struct conversation *self, struct message message, const struct message_fds *fds);
/* Safe to repeat. */
void conversation_end(struct conversation *self);

/* Each runs its callback of conversation_type. */
void conversations_answer(struct conversations *self, const struct message *message, struct message_fds *fds);
void conversations_report_ready(struct conversations *self);
void conversations_abandon(struct conversations *self, const struct error *err);
