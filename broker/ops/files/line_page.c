#include "broker/ops/files/line_page.h"

#include "base/utf8.h"

#include <string.h>

#define NUMBER_BYTES 10

static void end_line(struct line_page *self)
{
    if (self->passed_count + 1 < self->first)
        self->passed_count++;
    else
        self->count++;
    self->is_in_line = false;
    self->line_start = self->text.size;
}

static void keep(struct line_page *self, const char *data, size_t size)
{
    size_t used = self->text.size + (size_t)(self->count + 1) * NUMBER_BYTES;
    if (self->count < self->most && used + size <= self->room) {
        buffer_append(&self->text, data, size);
    } else if (self->count > 0) {
        buffer_resize(&self->text, self->line_start);
        self->has_more = true;
    } else {
        buffer_append(&self->text, data, utf8_floor(data, size, self->room - used));
        self->is_cut = true;
    }
}

void line_page_feed(struct line_page *self, const char *data, size_t size)
{
    for (const char *end = data + size; data < end && !self->has_more;) {
        const char *newline = memchr(data, '\n', (size_t)(end - data)), *next = newline ? newline + 1 : end;
        if (self->is_cut)
            self->has_more = self->count > 0;
        else if (self->passed_count + 1 >= self->first)
            keep(self, data, (size_t)(next - data));
        self->is_in_line = !self->has_more;
        if (newline && !self->has_more)
            end_line(self);
        data = next;
    }
}

void line_page_finish(struct line_page *self)
{
    if (self->is_in_line)
        end_line(self);
}
