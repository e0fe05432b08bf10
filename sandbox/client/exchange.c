#include "sandbox/client/exchange.h"

void exchange_begin(struct exchange *self, struct exchanges *owner, const struct exchange_type *type)
{
    *self = (struct exchange){ .owner = owner, .id = ++owner->last_id, .type = type };
    list_append(&owner->open, &self->link);
}

void exchange_send(const struct exchange *self, struct message message, const struct message_fds *fds)
{
    message.id = self->id;
    if (self->owner && self->owner->channel)
        channel_send(self->owner->channel, &message, fds);
}

void exchange_end(struct exchange *self)
{
    list_remove(&self->link);
    self->owner = NULL;
}

void exchanges_answer(struct exchanges *self, const struct message *message, struct message_fds *fds)
{
    list_each (exchange, &self->open, struct exchange, link) {
        if (exchange->id == message->id) {
            exchange->type->answered(exchange, message, fds);
            return;
        }
    }
}

void exchanges_report_ready(struct exchanges *self)
{
    list_each (exchange, &self->open, struct exchange, link)
        if (exchange->type->jail_ready)
            exchange->type->jail_ready(exchange);
}

void exchanges_abandon(struct exchanges *self, const struct error *err)
{
    for (struct exchange *exchange; (exchange = list_first(&self->open, struct exchange, link));) {
        exchange_end(exchange);
        exchange->type->abandoned(exchange, err);
    }
}
