#include "base/buffer.h"

#include "base/memory.h"

#include <assert.h>
#include <string.h>

char *buffer_reserve(struct buffer *self, size_t size)
{
    size_t needed = self->size + size + 1;
    if (needed > self->capacity || !self->data) {
        size_t doubled = self->capacity < 32 ? 64 : self->capacity * 2;
        self->capacity = needed > doubled ? needed : doubled;
        self->data = xrealloc(self->data, self->capacity);
        self->data[self->size] = '\0';
    }
    return self->data + self->size;
}

void buffer_resize(struct buffer *self, size_t size)
{
    assert(size == 0 || size < self->capacity);
    self->size = size;
    if (self->data)
        self->data[size] = '\0';
}

void buffer_append(struct buffer *self, const void *data, size_t size)
{
    char *room = buffer_reserve(self, size);
    if (size)
        memcpy(room, data, size);
    buffer_resize(self, self->size + size);
}

void buffer_append_text(struct buffer *self, const char *text)
{
    buffer_append(self, text, strlen(text));
}

void buffer_printf(struct buffer *self, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvasprintf(format, args);
    va_end(args);
    buffer_append_text(self, text);
}

void buffer_consume(struct buffer *self, size_t size)
{
    assert(size <= self->size);
    if (size == 0)
        return;
    memmove(self->data, self->data + size, self->size - size);
    buffer_resize(self, self->size - size);
}

const char *buffer_text(const struct buffer *self)
{
    return self->data ? self->data : "";
}

char *buffer_take(struct buffer *self)
{
    char *data = self->data ? self->data : xcalloc(1, 1);
    *self = (struct buffer){ 0 };
    return data;
}

void buffer_free(struct buffer *self)
{
    free(self->data);
    *self = (struct buffer){ 0 };
}
