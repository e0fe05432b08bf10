#include "base/utf8.h"

#include <stdint.h>
#include <string.h>

#define MAX_UTF8_BYTES_PER_BYTE 4

enum verdict { WHOLE, UNFINISHED, INVALID };

/* Judges the character at `data`. `*length` is its size, or that of its longest valid beginning (at least 1). */
static enum verdict judge(const char *data, size_t size, size_t *length)
{
    const unsigned char *bytes = (const unsigned char *)data;
    unsigned char lead = bytes[0];
    *length = 1;
    if (lead < 0x80)
        return WHOLE;
    if (lead < 0xC2 || lead > 0xF4)
        return INVALID;
    size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    unsigned char low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned char high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (; *length < needed; ++*length, low = 0x80, high = 0xBF) {
        if (*length == size)
            return UNFINISHED;
        if (bytes[*length] < low || bytes[*length] > high)
            return INVALID;
    }
    return WHOLE;
}

size_t utf8_valid_prefix(const char *data, size_t size)
{
    size_t at = 0;
    while (at < size) {
        uint64_t word = 0;
        size_t length = sizeof(word);
        bool fits = size - at >= sizeof(word);
        if (fits)
            memcpy(&word, data + at, sizeof(word));
        bool all_ascii = fits && !(word & 0x8080808080808080);
        if (!all_ascii && judge(data + at, size - at, &length) != WHOLE)
            break;
        at += length;
    }
    return at;
}

/* Returns the size of the unfinished character at the end, which is left out. */
static size_t repair_finished(struct buffer *out, const char *data, size_t size)
{
    size_t at = 0;
    while (at < size) {
        size_t length = utf8_valid_prefix(data + at, size - at);
        buffer_append(out, data + at, length);
        at += length;
        if (at == size || judge(data + at, size - at, &length) == UNFINISHED)
            break;
        buffer_append_text(out, UTF8_REPLACEMENT);
        at += length;
    }
    return size - at;
}

void utf8_repair(struct buffer *out, const char *data, size_t size)
{
    if (repair_finished(out, data, size) > 0)
        buffer_append_text(out, UTF8_REPLACEMENT);
}

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

size_t utf8_floor(const char *text, size_t size, size_t offset)
{
    if (offset >= size)
        return size;
    while (offset > 0 && is_continuation(text[offset]))
        offset--;
    return offset;
}

size_t utf8_ceil(const char *text, size_t size, size_t offset)
{
    while (offset < size && is_continuation(text[offset]))
        offset++;
    return offset < size ? offset : size;
}

size_t utf8_bom_size(const char *data, size_t size)
{
    return size >= 3 && memcmp(data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

size_t utf8_convert(struct buffer *out, iconv_t converter, const char *data, size_t size)
{
    size_t left = size, room = size * MAX_UTF8_BYTES_PER_BYTE;
    char *from = (char *)data, *to = buffer_reserve(out, room);
    iconv(converter, &from, &left, &to, &room);
    buffer_resize(out, (size_t)(to - out->data));
    return size - left;
}

bool utf8_has_utf16_mark(const char *data, size_t size)
{
    return size >= 2 && (memcmp(data, "\xFF\xFE", 2) == 0 || memcmp(data, "\xFE\xFF", 2) == 0);
}

void utf8_from_saved_file(struct buffer *out, const char *data, size_t size)
{
    iconv_t converter = NULL;
    if (!utf8_has_utf16_mark(data, size) || (intptr_t)(converter = iconv_open("UTF-8", "UTF-16")) == -1) {
        size_t mark = utf8_bom_size(data, size);
        buffer_append(out, mark ? data + mark : data, size - mark);
        return;
    }
    /* iconv stops at half of a surrogate pair. */
    for (size_t at = 0; (at += utf8_convert(out, converter, data + at, size - at)) + 2 <= size; at += 2)
        buffer_append_text(out, UTF8_REPLACEMENT);
    iconv_close(converter);
}

void utf8_decoder_feed(struct utf8_decoder *self, struct buffer *out, const char *data, size_t size)
{
    size_t at = 0;
    while (self->pending_size > 0 && at < size) {
        size_t length = 0;
        self->pending[self->pending_size++] = data[at++];
        enum verdict verdict = judge(self->pending, self->pending_size, &length);
        if (verdict == UNFINISHED)
            continue;
        /* The byte that broke the sequence may begin the next one. */
        at -= self->pending_size - length;
        utf8_repair(out, self->pending, length);
        self->pending_size = 0;
    }
    if (at == size)
        return;
    self->pending_size = repair_finished(out, data + at, size - at);
    memcpy(self->pending, data + size - self->pending_size, self->pending_size);
}

void utf8_decoder_finish(struct utf8_decoder *self, struct buffer *out)
{
    utf8_repair(out, self->pending, self->pending_size);
    self->pending_size = 0;
}
