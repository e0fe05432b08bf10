#include "base/notices.h"

#include "base/clip.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAX_FROM_KERNEL 32
#define KERNEL_SENTENCE_BYTES 4096

static const struct {
    const char *name;
    enum { FROM_BROKER, FROM_KERNEL } sender;
} codes[] = {
#define NOTICE(constant, name, sender, meaning) { name, FROM_##sender },
#include "base/notice_codes.h"
#undef NOTICE
};

void notices_append(struct notices *self, struct notice notice)
{
    self->items = xrealloc(self->items, (self->count + 1) * sizeof notice);
    self->items[self->count++] = notice;
}

void notices_add(struct notices *self, enum notice_code code, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    notices_append(self, (struct notice){ code, json_text(text), false });
    free(text);
}

void notices_append_once(struct notices *self, struct notice notice)
{
    for (size_t i = 0; i < self->count; i++) {
        if (json_equal(self->items[i].sentence, notice.sentence)) {
            json_decref(notice.sentence);
            return;
        }
    }
    notices_append(self, notice);
}

void notices_drop_oldest(struct notices *self)
{
    json_decref(self->items[0].sentence);
    memmove(self->items, self->items + 1, --self->count * sizeof *self->items);
}

void notices_extend(struct notices *self, const struct notices *more)
{
    for (size_t i = 0; i < more->count; i++) {
        json_incref(more->items[i].sentence);
        notices_append(self, more->items[i]);
    }
}

void notices_move(struct notices *self, struct notices *more)
{
    notices_extend(self, more);
    notices_free(more);
}

void notices_free(struct notices *self)
{
    for (size_t i = 0; i < self->count; i++)
        json_decref(self->items[i].sentence);
    free(self->items);
    *self = (struct notices){ 0 };
}

static enum notice_code code_from_kernel(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(codes); i++) {
        if (codes[i].sender == FROM_KERNEL && strcmp(codes[i].name, name) == 0)
            return (enum notice_code)i;
    }
    return NOTICE_KERNEL_MESSAGE;
}

bool notices_add_from_kernel(struct notices *self, const json_t *pairs)
{
    bool cut = false;
    for (size_t i = 0; i < json_array_size(pairs) && self->count < MAX_FROM_KERNEL; i++) {
        const json_t *pair = json_array_get(pairs, i), *sentence = json_array_get(pair, 1);
        if (!json_is_string(sentence))
            continue;
        auto_buffer struct buffer plain = { 0 }, clipped = { 0 };
        terminal_strip_escapes(&plain, json_string_value(sentence), json_string_length(sentence));
        cut |= clip_text(&clipped, buffer_text(&plain), plain.size, KERNEL_SENTENCE_BYTES);
        notices_append(self, (struct notice){ code_from_kernel(json_string_value(json_array_get(pair, 0))),
                                              json_bytes(buffer_text(&clipped), clipped.size), false });
    }
    return cut;
}

json_t *notices_put(const struct notices *self, json_t *reply)
{
    json_t *sentences = json_array(), *names = json_array();
    for (size_t i = 0; i < self->count; i++) {
        json_array_append(sentences, self->items[i].sentence);
        json_array_append_new(names, json_string(codes[self->items[i].code].name));
    }
    json_object_set_new(reply, "notices", sentences);
    json_object_set_new(reply, "notice_codes", names);
    return reply;
}

bool notice_is(const json_t *reply, size_t index, enum notice_code code)
{
    const char *name = json_string_value(json_array_get(json_object_get(reply, "notice_codes"), index));
    return name && strcmp(name, codes[code].name) == 0;
}
