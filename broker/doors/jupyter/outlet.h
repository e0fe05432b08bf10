/* outlet.h: messages on their way to one frontend, in bounded memory however slowly it reads. An outlet that
 * keeps them does so until the frontend confirms them, and sends them again on its next socket. */
#pragma once

#include "base/budget.h"
#include "broker/doors/skipping.h"
#include "broker/http/websocket.h"
#include "jmsg/packet.h"

enum dialect {
    DIALECT_JSON,
    DIALECT_V1,
    /* Jupyter Server as a gateway's client: it drops the connection on any binary message. */
    DIALECT_TEXT_ONLY,
};

struct outlet {
    struct websocket *socket; /* NULL once it has closed. */
    enum dialect dialect;
    struct skipping skipping;

    bool keeps;
    struct list kept;
    size_t kept_bytes;
    struct holding holding;
    uint64_t last_number, lost_number; /* Of the newest message, and of the newest that had to go unconfirmed. */
};

void outlet_init(struct outlet *self, struct budget *budget, bool keeps);
/* Sends on `socket` from now on, beginning with what is kept. */
void outlet_connect(struct outlet *self, struct websocket *socket, enum dialect dialect);
/* For the socket's `received`. */
void outlet_confirm(struct outlet *self, uint64_t number);
/* Frees what is kept, and keeps no more. */
void outlet_stop_keeping(struct outlet *self);

/* While the frontend is far behind, its output is skipped and it is told so; further behind, it is disconnected. */
void outlet_send(struct outlet *self, enum jmsg_channel channel, struct jmsg *message);

/* These speak for the kernel. `request` may be NULL, and `content` is stolen. */
void outlet_say(struct outlet *self, enum jmsg_channel channel, const char *type, const struct jmsg *request,
                json_t *content);
void outlet_status(struct outlet *self, const struct jmsg *request, const char *state);
/* A line on the request's stderr. */
void outlet_note(struct outlet *self, const struct jmsg *request, const char *text);
/* The reply to a *_request, between busy and idle. */
void outlet_answer(struct outlet *self, enum jmsg_channel channel, const struct jmsg *request, json_t *content);
/* The same for a failure, in the form that the type of the request calls for. */
void outlet_fail(struct outlet *self, enum jmsg_channel channel, const struct jmsg *request, const char *name,
                 const char *reason);
