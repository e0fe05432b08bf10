/* packet.h: a message and its channel as one WebSocket message, in Jupyter's forms. Safe on any thread. */
#pragma once

#include "base/error.h"
#include "jmsg/message.h"

#define JMSG_V1_SUBPROTOCOL "v1.kernel.websocket.jupyter.org"

enum jmsg_packet_form {
    JMSG_PACKET_TEXT,   /* One JSON object, and no buffers. */
    JMSG_PACKET_BINARY, /* A table of big-endian offsets, that object, and the buffers. */
    JMSG_PACKET_V1,     /* A table of little-endian offsets, the channel, the four parts, and the buffers. */
};

/* Appends to `out`. */
void jmsg_packet_encode(struct buffer *out, enum jmsg_packet_form form, enum jmsg_channel channel,
                        struct jmsg *message);
/* Repairs the JSON as repair.h does. A message that names no channel is for shell. */
struct jmsg *jmsg_packet_decode(const char *data, size_t size, enum jmsg_packet_form form, enum jmsg_channel *channel,
                                struct error *err);
