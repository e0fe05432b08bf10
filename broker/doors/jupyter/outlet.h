/* outlet.h: messages on their way to one frontend, in bounded memory however slowly it reads. */
#pragma once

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
    struct websocket *socket; /* NULL once it has closed; nothing is sent then. */
    enum dialect dialect;
    struct skipping skipping;
};

void outlet_init(struct outlet *self, enum dialect dialect);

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
