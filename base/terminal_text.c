#include "base/terminal_text.h"

#include "base/utf8.h"

#include <stdbool.h>
#include <string.h>

#define ESCAPE '\x1b'
/* An unended title or link must not swallow the rest of the output. */
#define MAX_ESCAPE_STRING 2048
#define MAX_LINES_UP 64

/* The size of the escape sequence at `text` (ECMA-48); 1 for a stray ESC. */
static size_t escape_size(const char *text, size_t size)
{
    if (size < 2)
        return 1;
    size_t at = 2;
    if (text[1] == '[') {
        while (at < size && text[at] >= 0x20 && text[at] <= 0x3F)
            at++;
        return at < size && text[at] >= 0x40 && text[at] <= 0x7E ? at + 1 : at;
    }
    if (text[1] && strchr("]PX^_", text[1])) {
        for (; at < size && at < MAX_ESCAPE_STRING && text[at] != '\n'; at++) {
            if (text[at] == '\a')
                return at + 1;
            if (text[at] == ESCAPE)
                return at + 1 < size && text[at + 1] == '\\' ? at + 2 : at;
        }
        return 2;
    }
    for (at = 1; at < size && text[at] >= 0x20 && text[at] <= 0x2F;)
        at++;
    return at < size && text[at] >= 0x30 && text[at] <= 0x7E ? at + 1 : 1;
}

void terminal_strip_escapes(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        const char *escape = memchr(text + at, ESCAPE, size - at);
        size_t plain = escape ? (size_t)(escape - text) - at : size - at;
        buffer_append(out, text + at, plain);
        at += plain;
        if (escape)
            at += escape_size(escape, size - at);
    }
}

/* The last few lines, which the cursor can still go back to. Lines above them are already in `out`. */
struct screen {
    struct buffer *out;
    struct buffer lines[MAX_LINES_UP];
    size_t first, last, row; /* Line numbers; each lives in lines[number % MAX_LINES_UP]. */
    bool at_line_start;      /* Then new text replaces the line, as progress bars intend. */
};

static struct buffer *screen_line(struct screen *self, size_t number)
{
    return &self->lines[number % MAX_LINES_UP];
}

static void screen_retire_first(struct screen *self, bool with_newline)
{
    struct buffer *line = screen_line(self, self->first++);
    buffer_append(self->out, line->data, line->size);
    buffer_append(self->out, "\n", with_newline);
    buffer_free(line);
}

static void screen_next_line(struct screen *self)
{
    if (++self->row > self->last)
        self->last = self->row;
    if (self->last - self->first == MAX_LINES_UP)
        screen_retire_first(self, true);
    self->at_line_start = true;
}

static void screen_control(struct screen *self, const char *sequence, size_t size)
{
    if (size < 3 || sequence[1] != '[')
        return;
    size_t count = 0;
    for (size_t i = 2; i < size && sequence[i] >= '0' && sequence[i] <= '9' && count < MAX_LINES_UP; i++)
        count = count * 10 + (size_t)(sequence[i] - '0');
    char action = sequence[size - 1];
    if (action == 'A' || action == 'F') {
        count = count ? count : 1;
        self->row = count < self->row - self->first ? self->row - count : self->first;
        self->at_line_start = true;
    } else if (action == 'G' && count <= 1) {
        self->at_line_start = true;
    } else if (action == 'K' && (count == 2 || self->at_line_start)) {
        buffer_resize(screen_line(self, self->row), 0);
    }
}

void terminal_final_text(struct buffer *out, const char *text, size_t size)
{
    struct screen screen = { .out = out };
    for (size_t at = 0, length = 1; at < size; at += length) {
        struct buffer *line = screen_line(&screen, screen.row);
        length = 1;
        if (text[at] == ESCAPE) {
            length = escape_size(text + at, size - at);
            screen_control(&screen, text + at, length);
        } else if (text[at] == '\n') {
            screen_next_line(&screen);
        } else if (text[at] == '\r') {
            screen.at_line_start = true;
        } else if (text[at] == '\b') {
            buffer_resize(line, line->size ? utf8_floor(line->data, line->size, line->size - 1) : 0);
        } else if (text[at] != '\a') {
            if (screen.at_line_start)
                buffer_resize(line, 0);
            screen.at_line_start = false;
            buffer_append(line, text + at, 1);
        }
    }
    while (screen.first <= screen.last)
        screen_retire_first(&screen, screen.first < screen.last);
}

static bool is_invisible(unsigned point)
{
    return (point < 0x20 && point != '\n' && point != '\t') || (point >= 0x7F && point <= 0x9F) || point == 0x061C ||
           (point >= 0x200B && point <= 0x200F) || (point >= 0x2028 && point <= 0x202E) ||
           (point >= 0x2060 && point <= 0x2069) || point == 0xFEFF;
}

void terminal_escape_controls(struct buffer *out, const char *text, size_t size)
{
    auto_buffer struct buffer valid = { 0 };
    utf8_repair(&valid, text, size);
    for (size_t at = 0, length = 1; at < valid.size; at += length) {
        length = utf8_ceil(valid.data, valid.size, at + 1) - at;
        unsigned point = (unsigned char)valid.data[at] & (length == 1 ? 0x7Fu : 0x7Fu >> length);
        for (size_t i = 1; i < length; i++)
            point = point << 6 | ((unsigned char)valid.data[at + i] & 0x3Fu);
        if (!is_invisible(point))
            buffer_append(out, valid.data + at, length);
        else
            buffer_printf(out, point < 0x100 ? "\\x%02x" : "\\u%04x", point);
    }
}
