#include "base/lines.h"

#include <string.h>

void lines_finish(struct lines *self, line_fn *take, void *arg)
{
    auto_buffer struct buffer line = self->partial;
    self->partial = (struct buffer){ 0 };
    self->overlong = false;
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        buffer_resize(&line, line.size - 1);
    if (self->keeps_blanks || strspn(buffer_text(&line), " \t\r") < line.size)
        take(arg, buffer_text(&line), line.size);
}

void lines_feed(struct lines *self, const char *data, size_t size, line_fn *take, void *arg)
{
    while (size > 0) {
        const char *end = memchr(data, '\n', size);
        size_t part = end ? (size_t)(end - data) : size;
        if (!self->overlong && part > self->limit - self->partial.size) {
            buffer_free(&self->partial);
            self->overlong = true;
            take(arg, NULL, 0);
        }
        if (!self->overlong)
            buffer_append(&self->partial, data, part);
        if (!end)
            return;
        lines_finish(self, take, arg);
        data += part + 1;
        size -= part + 1;
    }
}

void lines_free(struct lines *self)
{
    buffer_free(&self->partial);
}
