#include "broker/http/websocket_codec.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <assert.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <wslay/wslay.h>

#define HANDSHAKE_GUID "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define MAX_REASON_BYTES 123

struct websocket_codec {
    wslay_frame_context_ptr frames;
    enum websocket_role role;
    size_t max_message_bytes;

    struct buffer input;
    size_t input_read;
    struct buffer *output;

    uint64_t frame_read;
    enum websocket_opcode opcode; /* Of the message under way; WEBSOCKET_CONTINUATION between messages. */
    struct buffer message, control;
    struct buffer *delivered;
    char reason[64];
};

static ssize_t give_input(uint8_t *into, size_t room, int flags, void *arg)
{
    (void)flags;
    struct websocket_codec *self = arg;
    size_t size = self->input.size - self->input_read;
    if (size == 0)
        return -1;
    size = size < room ? size : room;
    memcpy(into, self->input.data + self->input_read, size);
    self->input_read += size;
    if (self->input_read == self->input.size) {
        buffer_free(&self->input);
        self->input_read = 0;
    }
    return (ssize_t)size;
}

static ssize_t take_output(const uint8_t *data, size_t size, int flags, void *arg)
{
    (void)flags;
    struct websocket_codec *self = arg;
    buffer_append(self->output, data, size);
    return (ssize_t)size;
}

static int make_mask(uint8_t *mask, size_t size, void *arg)
{
    (void)arg;
    return RAND_bytes(mask, (int)size) == 1 ? 0 : -1;
}

struct websocket_codec *websocket_codec_new(enum websocket_role role, size_t max_message_bytes)
{
    static const struct wslay_frame_callbacks callbacks = { take_output, give_input, make_mask };
    struct websocket_codec *self = xnew(struct websocket_codec);
    self->role = role;
    self->max_message_bytes = max_message_bytes;
    if (wslay_frame_context_init(&self->frames, &callbacks, self) != 0)
        abort();
    return self;
}

void websocket_codec_destroy(struct websocket_codec **self)
{
    struct websocket_codec *codec = take_ptr(self);
    if (!codec)
        return;
    wslay_frame_context_free(codec->frames);
    buffer_free(&codec->input);
    buffer_free(&codec->message);
    buffer_free(&codec->control);
    free(codec);
}

void websocket_codec_feed(struct websocket_codec *self, const void *data, size_t size)
{
    if (size > 0)
        buffer_append(&self->input, data, size);
}

static enum websocket_read fail(struct websocket_message *out, enum websocket_close_code code, const char *reason)
{
    *out = (struct websocket_message){ .fault = code, .data = reason, .size = strlen(reason) };
    return WEBSOCKET_READ_FAILED;
}

/* What is wrong with a frame's header, or NULL. */
static const char *protocol_fault(const struct websocket_codec *self, const struct wslay_frame_iocb *frame)
{
    bool under_way = self->opcode != WEBSOCKET_CONTINUATION;
    if (frame->rsv)
        return "a frame has a reserved bit set";
    if ((frame->mask != 0) != (self->role == WEBSOCKET_SERVER))
        return "frames from a client, and only those, must be masked";
    if ((frame->opcode & 7) > WEBSOCKET_BINARY)
        return "a frame has an unknown opcode";
    if (frame->opcode == WEBSOCKET_CONTINUATION && !under_way)
        return "a continuation frame continues nothing";
    if ((frame->opcode == WEBSOCKET_TEXT || frame->opcode == WEBSOCKET_BINARY) && under_way)
        return "a message began before the last one ended";
    return NULL;
}

static enum websocket_read begin_frame(struct websocket_codec *self, const struct wslay_frame_iocb *frame,
                                       struct websocket_message *out)
{
    const char *fault = protocol_fault(self, frame);
    if (fault)
        return fail(out, WEBSOCKET_PROTOCOL_ERROR, fault);
    if (wslay_is_ctrl_frame(frame->opcode))
        return WEBSOCKET_READ_WAITS;
    if (frame->payload_length > self->max_message_bytes - self->message.size) {
        snprintf(self->reason, sizeof(self->reason), "a message is larger than %zu bytes", self->max_message_bytes);
        return fail(out, WEBSOCKET_TOO_BIG, self->reason);
    }
    if (frame->opcode != WEBSOCKET_CONTINUATION)
        self->opcode = frame->opcode;
    return WEBSOCKET_READ_WAITS;
}

enum websocket_read websocket_codec_read(struct websocket_codec *self, struct websocket_message *out)
{
    if (self->delivered)
        buffer_free(take_ptr(&self->delivered));
    for (;;) {
        struct wslay_frame_iocb frame = { 0 };
        ssize_t status = wslay_frame_recv(self->frames, &frame);
        if (status == WSLAY_ERR_WANT_READ && self->input.size > 0)
            continue;
        if (status == WSLAY_ERR_WANT_READ)
            return WEBSOCKET_READ_WAITS;
        if (status < 0)
            return fail(out, WEBSOCKET_PROTOCOL_ERROR, "a frame has a bad length, or is a split control frame");
        if (self->frame_read == 0 && begin_frame(self, &frame, out) == WEBSOCKET_READ_FAILED)
            return WEBSOCKET_READ_FAILED;

        bool is_control = wslay_is_ctrl_frame(frame.opcode);
        struct buffer *payload = is_control ? &self->control : &self->message;
        buffer_append(payload, frame.data, frame.data_length);
        self->frame_read += frame.data_length;
        if (self->frame_read < frame.payload_length)
            continue;
        self->frame_read = 0;
        if (!frame.fin)
            continue;

        *out = (struct websocket_message){ .opcode = is_control ? frame.opcode : self->opcode,
                                           .data = buffer_text(payload),
                                           .size = payload->size };
        self->opcode = is_control ? self->opcode : WEBSOCKET_CONTINUATION;
        self->delivered = payload;
        return WEBSOCKET_READ_MESSAGE;
    }
}

void websocket_codec_write(struct websocket_codec *self, enum websocket_opcode opcode, const void *data, size_t size,
                           struct buffer *out)
{
    struct wslay_frame_iocb frame = {
        .fin = 1,
        .opcode = (uint8_t)opcode,
        .mask = self->role == WEBSOCKET_CLIENT,
        .payload_length = size,
        .data = data,
        .data_length = size,
    };
    self->output = out;
    ssize_t written = wslay_frame_send(self->frames, &frame);
    assert(written == (ssize_t)size);
    self->output = NULL;
}

void websocket_codec_write_close(struct websocket_codec *self, enum websocket_close_code code, const char *reason,
                                 struct buffer *out)
{
    auto_buffer struct buffer payload = { 0 };
    buffer_append(&payload, (uint8_t[]){ (uint8_t)(code >> 8), (uint8_t)code }, 2);
    buffer_append(&payload, reason, utf8_valid_prefix(reason, strnlen(reason, MAX_REASON_BYTES)));
    websocket_codec_write(self, WEBSOCKET_CLOSE, payload.data, payload.size, out);
}

void websocket_accept_value(char out[WEBSOCKET_ACCEPT_SIZE], const char *key)
{
    auto_free char *text = xasprintf("%s%s", key, HANDSHAKE_GUID);
    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA1((const unsigned char *)text, strlen(text), digest);
    EVP_EncodeBlock((unsigned char *)out, digest, sizeof(digest));
}
