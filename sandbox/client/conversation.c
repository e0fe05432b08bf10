#include "sandbox/client/conversation.h"

void conversation_begin(struct conversation *self, struct conversations *owner, const struct conversation_type *type)
{
    *self = (struct conversation){ .owner = owner, .id = ++owner->last_id, .type = type };
    list_append(&owner->open, &self->link);
}

void conversation_send(const struct conversation *self, struct message message, const struct message_fds *fds)
{
    message.id = self->id;
    if (self->owner && self->owner->channel)
        channel_send(self->owner->channel, &message, fds);
}

void conversation_end(struct conversation *self)
{
    list_remove(&self->link);
    self->owner = NULL;
}

void conversations_answer(struct conversations *self, const struct message *message, struct message_fds *fds)
{
    list_each (conversation, &self->open, struct conversation, link) {
        if (conversation->id == message->id) {
            conversation->type->answered(conversation, message, fds);
            return;
        }
    }
}

void conversations_report_ready(struct conversations *self)
{
    list_each (conversation, &self->open, struct conversation, link)
        if (conversation->type->jail_ready)
            conversation->type->jail_ready(conversation);
}

void conversations_abandon(struct conversations *self, const struct error *err)
{
    for (struct conversation *conversation; (conversation = list_first(&self->open, struct conversation, link));) {
        conversation_end(conversation);
        conversation->type->abandoned(conversation, err);
    }
}
