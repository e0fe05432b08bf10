/* zmtp_meter.h: bounds each message in the ZMTP 3 byte stream that a kernel sends. libzmq limits single frames only,
 * and holds a message of any length in memory until its last frame. A pure state machine. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define ZMTP_GREETING_BYTES 64
#define ZMTP_LONG_HEADER_BYTES 9
#define ZMTP_COMMAND_BYTES 4096

struct zmtp_limits {
    uint64_t message_bytes; /* A longer message is cut: it ends early with an empty frame, and the rest is skipped. */
    uint64_t skipped_bytes; /* A message longer than this counts as endless, which is an error. */
    size_t frames;          /* So does one with more frames. */
};

enum zmtp_state { ZMTP_GREETING, ZMTP_HEADER, ZMTP_BODY };

/* Start with `(struct zmtp_meter){ .limits = ... }`. */
struct zmtp_meter {
    struct zmtp_limits limits;
    uint64_t commands, messages, cut_messages; /* Passed on so far. A cut message counts in both. */

    enum zmtp_state state;
    size_t filled; /* Of the greeting or the header. */
    unsigned char header[ZMTP_LONG_HEADER_BYTES];
    uint64_t body_left;
    uint64_t message_bytes;
    size_t message_frames;
    bool skipping;
};

/* Appends to `out` what may pass. After an error the stream is beyond use. */
MUST_USE int zmtp_meter_feed(struct zmtp_meter *self, const char *data, size_t size, struct buffer *out,
                             struct error *err);
