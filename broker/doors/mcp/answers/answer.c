#include "broker/doors/mcp/answers/answer.h"

#include "base/clip.h"
#include "base/json.h"
#include "base/terminal_text.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* For the label and the mark of a cut, in each part and in the notes. */
#define MARK_BYTES 60

static const char *const labels[PART_COUNT] = {
    [PART_COMPILER] = "[compiler]\n", [PART_MAIN] = "[stdout]\n", [PART_STDERR] = "[stderr]\n",
    [PART_RESULTS] = "[result]\n",    [PART_ERROR] = "[error]\n",
};

void answer_init(struct answer *self, struct answer_limits limits)
{
    *self = (struct answer){ .limits = limits, .images = json_array() };
}

void answer_free(struct answer *self)
{
    for (size_t i = 0; i < PART_COUNT; i++) {
        buffer_free(&self->parts[i]);
        buffer_free(&self->written[i]);
    }
    buffer_free(&self->notes);
    json_decref(take_ptr(&self->images));
}

static void start_line(struct buffer *text)
{
    if (text->size > 0 && text->data[text->size - 1] != '\n')
        buffer_append_text(text, "\n");
}

void answer_add_terminal_text(struct answer *self, enum part part, const json_t *text)
{
    if (json_string_length(text) == 0)
        return;
    if (part != PART_ERROR) {
        start_line(&self->written[part]);
        buffer_append(&self->written[part], json_string_value(text), json_string_length(text));
    }
    start_line(&self->parts[part]);
    terminal_final_text(&self->parts[part], json_string_value(text), json_string_length(text));
}

void answer_note(struct answer *self, const char *format, ...)
{
    char note[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    auto_buffer struct buffer plain = { 0 };
    terminal_strip_escapes(&plain, note, strlen(note));
    buffer_append_text(&self->notes, "[note] ");
    utf8_repair(&self->notes, buffer_text(&plain), plain.size);
    buffer_append_text(&self->notes, "\n");
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t budget(const struct answer *self)
{
    return self->failed ? smaller(self->limits.error_text_bytes, self->limits.text_bytes) : self->limits.text_bytes;
}

static size_t room_for_notes(const struct answer *self)
{
    return budget(self) / 3;
}

static size_t room_for_parts(const struct answer *self)
{
    return budget(self) - smaller(self->notes.size, room_for_notes(self)) - (PART_COUNT + 1) * MARK_BYTES;
}

static size_t size_if_capped(const struct answer *self, size_t cap)
{
    size_t total = 0;
    for (size_t i = 0; i < PART_COUNT; i++)
        total += smaller(self->parts[i].size, cap);
    return total;
}

bool answer_is_cut(const struct answer *self)
{
    return size_if_capped(self, SIZE_MAX) > room_for_parts(self);
}

/* The largest size that every part may have: short parts stay whole, and long ones share the rest equally. */
static size_t fair_cap(const struct answer *self, size_t room)
{
    size_t low = 0, high = room;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        if (size_if_capped(self, middle) <= room)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static void append_parts(const struct answer *self, struct buffer *out, size_t cap)
{
    size_t count = 0;
    for (size_t i = 0; i < PART_COUNT; i++)
        count += self->parts[i].size > 0;
    for (size_t i = 0; i < PART_COUNT; i++) {
        const struct buffer *part = &self->parts[i];
        if (part->size == 0)
            continue;
        start_line(out);
        if (count > 1 || i == PART_STDERR || i == PART_COMPILER)
            buffer_append_text(out, labels[i]);
        if (part->size <= cap)
            buffer_append(out, part->data, part->size);
        else
            clip_text(out, part->data, part->size, cap);
    }
}

json_t *answer_text(const struct answer *self)
{
    auto_buffer struct buffer text = { 0 };
    append_parts(self, &text, fair_cap(self, room_for_parts(self)));
    if (text.size == 0 && json_array_size(self->images) == 0)
        buffer_append_text(&text, "(no output)");
    if (self->notes.size > 0) {
        start_line(&text);
        clip_text(&text, self->notes.data, self->notes.size - 1, room_for_notes(self));
    }
    return text.size ? json_bytes(text.data, text.size) : json_string("(image)");
}

json_t *answer_whole_text(const struct answer *self)
{
    auto_buffer struct buffer text = { 0 };
    struct answer whole = *self;
    for (size_t i = 0; i < PART_COUNT; i++)
        whole.parts[i] = self->written[i].size > 0 ? self->written[i] : self->parts[i];
    append_parts(&whole, &text, SIZE_MAX);
    return json_bytes(buffer_text(&text), text.size);
}
