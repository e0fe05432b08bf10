#include "kernel_mgr/transport/zmtp_meter.h"

enum { FLAG_MORE = 1, FLAG_LONG = 2, FLAG_COMMAND = 4, KNOWN_FLAGS = 7 };
enum { SIGNATURE_END = 9, MAJOR_VERSION = 10 };

/* Older versions of the protocol frame differently, so libzmq and this meter would disagree about them. */
static bool fits_greeting(size_t index, unsigned char byte)
{
    switch (index) {
    case 0:
        return byte == 0xFF;
    case SIGNATURE_END:
        return byte & 1;
    case MAJOR_VERSION:
        return byte >= 3;
    default:
        return true;
    }
}

static int take_greeting_byte(struct zmtp_meter *self, unsigned char byte, struct buffer *out, struct error *err)
{
    if (!fits_greeting(self->filled, byte))
        return error_set(err, ERR_INVALID, "it does not speak ZMTP 3");
    buffer_append(out, &byte, 1);
    if (++self->filled == ZMTP_GREETING_BYTES) {
        self->state = ZMTP_HEADER;
        self->filled = 0;
    }
    return 0;
}

static void end_frame(struct zmtp_meter *self)
{
    self->state = ZMTP_HEADER;
    self->filled = 0;
    if (self->header[0] & FLAG_COMMAND) {
        self->commands++;
    } else if (!(self->header[0] & FLAG_MORE)) {
        self->messages += !self->skipping;
        self->message_bytes = 0;
        self->message_frames = 0;
        self->skipping = false;
    }
}

static int count_data_frame(struct zmtp_meter *self, uint64_t size, struct buffer *out, struct error *err)
{
    if (++self->message_frames > self->limits.frames)
        return error_set(err, ERR_TOO_LARGE, "it sent a message of more than %zu frames", self->limits.frames);
    if (size > self->limits.skipped_bytes - self->message_bytes)
        return error_set(err, ERR_TOO_LARGE, "it sent a message of more than %ju MiB",
                         (uintmax_t)(self->limits.skipped_bytes >> 20));
    self->message_bytes += size;
    if (self->message_bytes > self->limits.message_bytes && !self->skipping) {
        static const char empty_last_frame[2] = { 0 };
        buffer_append(out, empty_last_frame, sizeof empty_last_frame);
        self->skipping = true;
        self->messages++;
        self->cut_messages++;
    }
    return 0;
}

static int take_header_byte(struct zmtp_meter *self, unsigned char byte, struct buffer *out, struct error *err)
{
    self->header[self->filled++] = byte;
    unsigned flags = self->header[0];
    if (flags > KNOWN_FLAGS)
        return error_set(err, ERR_INVALID, "it sent a frame with unknown flags");
    if (self->filled < (flags & FLAG_LONG ? ZMTP_LONG_HEADER_BYTES : 2U))
        return 0;

    uint64_t size = 0;
    for (size_t i = 1; i < self->filled; i++)
        size = size << 8 | self->header[i];
    if (flags & FLAG_COMMAND) {
        if (flags & FLAG_MORE || self->message_frames > 0 || size > ZMTP_COMMAND_BYTES)
            return error_set(err, ERR_INVALID, "it sent a malformed ZMTP command");
    } else if (count_data_frame(self, size, out, err) < 0) {
        return -1;
    }
    if (!self->skipping)
        buffer_append(out, self->header, self->filled);
    self->state = ZMTP_BODY;
    self->body_left = size;
    if (size == 0)
        end_frame(self);
    return 0;
}

static size_t take_body(struct zmtp_meter *self, const char *data, size_t size, struct buffer *out)
{
    size_t taken = size < self->body_left ? size : (size_t)self->body_left;
    if (!self->skipping)
        buffer_append(out, data, taken);
    self->body_left -= taken;
    if (self->body_left == 0)
        end_frame(self);
    return taken;
}

int zmtp_meter_feed(struct zmtp_meter *self, const char *data, size_t size, struct buffer *out, struct error *err)
{
    for (size_t offset = 0; offset < size;) {
        if (self->state == ZMTP_BODY) {
            offset += take_body(self, data + offset, size - offset, out);
            continue;
        }
        unsigned char byte = (unsigned char)data[offset++];
        int result = self->state == ZMTP_GREETING ? take_greeting_byte(self, byte, out, err)
                                                  : take_header_byte(self, byte, out, err);
        if (result < 0)
            return -1;
    }
    return 0;
}
