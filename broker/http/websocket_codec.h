/* websocket_codec.h: WebSocket messages to and from bytes, for either end. It does no I/O.
 * It sits on wslay's frame layer, because wslay's event layer closes a connection without saying why. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>
#include <stdint.h>

#define WEBSOCKET_ACCEPT_SIZE 29

enum websocket_role { WEBSOCKET_SERVER, WEBSOCKET_CLIENT };

enum websocket_opcode {
    WEBSOCKET_CONTINUATION = 0,
    WEBSOCKET_TEXT = 1,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
};

enum websocket_close_code {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_GOING_AWAY = 1001,
    WEBSOCKET_PROTOCOL_ERROR = 1002,
    WEBSOCKET_BAD_DATA = 1007,
    WEBSOCKET_POLICY = 1008,
    WEBSOCKET_TOO_BIG = 1009,
    WEBSOCKET_TRY_LATER = 1013,
    /* Open Terminal's own. */
    WEBSOCKET_UNAUTHENTICATED = 4001,
    WEBSOCKET_NOT_FOUND = 4004,
};

struct websocket_message {
    enum websocket_opcode opcode;
    const char *data; /* Valid until the next read. Text is not checked for valid UTF-8. */
    size_t size;
    enum websocket_close_code fault; /* With WEBSOCKET_READ_FAILED; `data` is then the reason. */
};

enum websocket_read { WEBSOCKET_READ_FAILED = -1, WEBSOCKET_READ_WAITS, WEBSOCKET_READ_MESSAGE };

struct websocket_codec;

struct websocket_codec *websocket_codec_new(enum websocket_role role, size_t max_message_bytes);
void websocket_codec_destroy(struct websocket_codec **self);

/* Copies bytes from the peer. */
void websocket_codec_feed(struct websocket_codec *self, const void *data, size_t size);
/* The next whole message or control frame. After a failure, read no more. */
enum websocket_read websocket_codec_read(struct websocket_codec *self, struct websocket_message *out);

/* Append one frame to `out`. A reason is cut to fit. */
void websocket_codec_write(struct websocket_codec *self, enum websocket_opcode opcode, const void *data, size_t size,
                           struct buffer *out);
void websocket_codec_write_close(struct websocket_codec *self, enum websocket_close_code code, const char *reason,
                                 struct buffer *out);

/* The Sec-WebSocket-Accept that answers a Sec-WebSocket-Key. */
void websocket_accept_value(char out[WEBSOCKET_ACCEPT_SIZE], const char *key);
