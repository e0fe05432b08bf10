/* buffer.h: a growing run of bytes. A zeroed struct is empty. Callers enforce their own size limits. */
#pragma once

#include "base/cleanup.h"

struct buffer {
    char *data; /* NULL until the first append; afterwards data[size] is NUL. */
    size_t size;
    size_t capacity;
};

void buffer_append(struct buffer *self, const void *data, size_t size);
void buffer_append_text(struct buffer *self, const char *text);
PRINTF_LIKE(2, 3) void buffer_printf(struct buffer *self, const char *format, ...);
/* Returns room for `size` more bytes. Follow with buffer_resize to keep those that were filled. */
char *buffer_reserve(struct buffer *self, size_t size);
/* `size` is at most the current size plus what was reserved. */
void buffer_resize(struct buffer *self, size_t size);
/* Removes the first `size` bytes, moving the rest. */
void buffer_consume(struct buffer *self, size_t size);
/* The content as a C string; never NULL. */
const char *buffer_text(const struct buffer *self);
/* Hands the content over (never NULL) and leaves the buffer empty. */
char *buffer_take(struct buffer *self);
/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *self);

#define auto_buffer __attribute__((cleanup(buffer_free)))
