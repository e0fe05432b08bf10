/* websocket.h: the server's end of a WebSocket. Loop thread only. No hook runs inside a function of this header. */
#pragma once

#include "broker/http/request.h"
#include "broker/http/websocket_codec.h"

#include <uv.h>

struct websocket;

struct websocket_hooks {
    /* A text or binary message, borrowed. */
    void (*message)(void *arg, const struct websocket_message *message);
    /* Exactly once, last, whoever ended it. The socket is freed afterwards. */
    void (*closed)(void *arg);
    /* Optional. The peer has every message that websocket_send_numbered sent, up to this number. */
    void (*received)(void *arg, uint64_t number);
};

struct websocket_options {
    const char *protocol; /* The subprotocol to confirm, or NULL. */
    size_t max_message_bytes;
    const struct websocket_hooks *hooks;
    void *arg;
};

/* Refuses a request that is not a WebSocket handshake. */
MUST_USE int websocket_check_request(const struct http_request *request, struct error *err);
/* Answers a checked request, and takes over its hooks. Messages may be sent at once. A peer that shows no sign of life
 * for a minute and a half, pings included, is dropped. */
struct websocket *websocket_accept(uv_loop_t *loop, struct http_request *request,
                                   const struct websocket_options *options);

/* Queues a copy whatever the backlog: the caller bounds that. Ignored once the socket is closing. */
void websocket_send(struct websocket *self, enum websocket_opcode opcode, const void *data, size_t size);
/* The same, with a ping whose answer is the receipt. TCP's own would only tell that a proxy has the message. */
void websocket_send_numbered(struct websocket *self, enum websocket_opcode opcode, const void *data, size_t size,
                             uint64_t number);
size_t websocket_queued_bytes(const struct websocket *self);
/* While paused it reads nothing. */
void websocket_set_paused(struct websocket *self, bool paused);
/* Sends what is queued and the reason, as far as the peer takes them in a few seconds. No message follows. */
void websocket_close(struct websocket *self, enum websocket_close_code code, const char *reason);
/* Ends it at once. No hook runs afterwards, not even `closed`. */
void websocket_abandon(struct websocket **self);
/* Whether the peer has sent a close frame, rather than vanished. */
bool websocket_peer_has_closed(const struct websocket *self);
