#include "base/lines.h"

#include <string.h>

void lines_finish(struct lines *self, line_fn *take, void *arg)
{
    auto_buffer struct buffer line = self->partial;
    self->partial = (struct buffer){ 0 };
    bool has_spilled = self->overlong && self->spill;
    self->overlong = false;
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        buffer_resize(&line, line.size - 1);
    if (has_spilled)
        take(arg, NULL, 0);
    else if (self->keeps_blanks || strspn(buffer_text(&line), " \t\r") < line.size)
        take(arg, buffer_text(&line), line.size);
}

void lines_feed(struct lines *self, const char *data, size_t size, line_fn *take, void *arg)
{
    while (size > 0) {
        const char *end = memchr(data, '\n', size);
        size_t part = end ? (size_t)(end - data) : size;
        if (!self->overlong && part > self->limit - self->partial.size) {
            if (self->spill)
                self->spill(arg, buffer_text(&self->partial), self->partial.size);
            buffer_free(&self->partial);
            self->overlong = true;
            if (!self->spill)
                take(arg, NULL, 0);
        }
        if (!self->overlong)
            buffer_append(&self->partial, data, part);
        else if (self->spill)
            self->spill(arg, data, part);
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
