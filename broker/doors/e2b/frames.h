/* frames.h: the envelopes of a Connect stream: a flag byte, a 4-byte big-endian size, and a message. Pure. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

#define FRAME_END_OF_STREAM 2

enum frame_status { FRAME_WHOLE, FRAME_PARTIAL, FRAME_TOO_LARGE };

struct frame {
    uint8_t flags;
    const char *data; /* Points into the input. */
    size_t size;
    size_t total_size; /* With the header. */
};

/* Reads the first frame of `data`. Fills `out` only for FRAME_WHOLE. */
enum frame_status frame_parse(const char *data, size_t size, size_t limit, struct frame *out);
void frame_append(struct buffer *out, uint8_t flags, const char *message, size_t size);
/* The caller adds the message. */
void frame_append_header(struct buffer *out, uint8_t flags, size_t size);
