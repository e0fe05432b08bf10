/* clip.h: text of any length held in bounded memory, as its head and its tail. Takes valid UTF-8 only. */
#pragma once

#include "base/buffer.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Stands where text was left out. Takes a uint64_t. */
#define CLIP_OMISSION "\n[... %" PRIu64 " bytes omitted ...]\n"

/* Start with `(struct clip){ .limit = bytes }`. It holds at most about 1.5 times the limit. */
struct clip {
    size_t limit;
    uint64_t total; /* Bytes ever appended. */
    struct buffer head, tail;
};

void clip_append(struct clip *self, const char *text, size_t size);
bool clip_truncated(const struct clip *self);
/* Appends all the text or, past the limit, the head, a line that counts the omitted bytes, and the tail. */
void clip_render(const struct clip *self, struct buffer *out);
/* The same, as a new JSON string. */
json_t *clip_json(const struct clip *self);
/* Appends at most `max` bytes of what is still held from byte `offset` of the whole text, never splitting a
 * character, and returns the offset to go on from. Sets `*skipped` if it had to jump over omitted text. */
uint64_t clip_read(const struct clip *self, uint64_t offset, size_t max, struct buffer *out, bool *skipped);
/* Empties it and keeps the limit. */
void clip_free(struct clip *self);

/* Clips one text in a single step. Returns whether it was cut. */
bool clip_text(struct buffer *out, const char *text, size_t size, size_t limit);
