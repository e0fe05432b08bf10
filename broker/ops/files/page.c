#include "broker/ops/files/page.h"

#include "base/utf8.h"

#include <string.h>

static bool has_at(const char *data, size_t size, size_t offset, const char *mark)
{
    return size >= offset + strlen(mark) && memcmp(data + offset, mark, strlen(mark)) == 0;
}

static const char *image_type(const char *head, size_t size)
{
    if (has_at(head, size, 0, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (has_at(head, size, 0, "\xFF\xD8\xFF"))
        return "image/jpeg";
    if ((has_at(head, size, 0, "GIF87a") || has_at(head, size, 0, "GIF89a")) && memchr(head, 0, size))
        return "image/gif";
    return has_at(head, size, 0, "RIFF") && has_at(head, size, 8, "WEBP") ? "image/webp" : NULL;
}

enum file_form file_form_of(const char *head, size_t size, const char **mime_type)
{
    *mime_type = image_type(head, size);
    if (*mime_type)
        return FORM_IMAGE;
    if (has_at(head, size, 0, "\xFF\xFE"))
        return FORM_UTF16_LITTLE;
    if (has_at(head, size, 0, "\xFE\xFF"))
        return FORM_UTF16_BIG;
    size_t controls = 0;
    for (size_t i = 0; i < size; i++)
        controls += (unsigned char)head[i] < ' ' && (head[i] == '\0' || !strchr("\t\n\r\f\b\x1b", head[i]));
    /* Saved output may hold a stray NUL; random bytes hold 10% of these. */
    bool binary = controls > size / 20 || has_at(head, size, 0, "%PDF-") ||
                  (memchr(head, 0, size) && utf8_valid_prefix(head, size) + 4 <= size);
    return binary ? FORM_BINARY : FORM_UTF8;
}

static struct text_page decode_utf8(struct buffer *out, const char *data, size_t size, bool at_start, size_t max)
{
    struct text_page page = { .skipped = at_start ? utf8_bom_size(data, size) : 0 };
    while (!at_start && page.skipped < 3 && page.skipped < size && (data[page.skipped] & 0xC0) == 0x80)
        page.skipped++;
    size_t room = max - page.skipped;
    for (page.consumed = page.skipped; page.consumed < size;) {
        const char *rest = data + page.consumed;
        size_t valid = utf8_valid_prefix(rest, size - page.consumed);
        size_t taken = valid > room ? utf8_floor(rest, valid, room) : valid;
        buffer_append(out, rest, taken);
        page.consumed += taken;
        room -= taken;
        if (taken < valid || page.consumed == size || room < strlen(UTF8_REPLACEMENT))
            break;
        buffer_append_text(out, UTF8_REPLACEMENT);
        room -= strlen(UTF8_REPLACEMENT);
        page.consumed++;
        page.repaired = true;
    }
    return page;
}

static struct text_page decode_utf16(struct buffer *out, bool big_endian, const char *data, size_t size,
                                     unsigned long long offset, size_t max)
{
    size_t high = big_endian ? 0 : 1;
    struct text_page page = { .skipped = offset < 2 ? 2 - offset : offset % 2 };
    if (page.skipped + 2 <= size && (data[page.skipped + high] & 0xFC) == 0xDC)
        page.skipped += 2;
    if (page.skipped >= size)
        return (struct text_page){ .skipped = size, .consumed = size };
    /* Two bytes here become up to three. */
    size_t taken = size - page.skipped, fitting = max / 3 * 2;
    if (taken > fitting)
        taken = (data[page.skipped + fitting - 2 + high] & 0xFC) == 0xD8 ? fitting - 2 : fitting;
    auto_buffer struct buffer marked = { 0 };
    buffer_append_text(&marked, big_endian ? "\xFE\xFF" : "\xFF\xFE");
    buffer_append(&marked, data + page.skipped, taken);
    utf8_from_saved_file(out, marked.data, marked.size);
    page.consumed = page.skipped + taken;
    return page;
}

struct text_page text_page_decode(struct buffer *out, enum file_form form, const char *data, size_t size,
                                  unsigned long long offset, size_t max)
{
    if (form == FORM_UTF8)
        return decode_utf8(out, data, size, offset == 0, max);
    return decode_utf16(out, form == FORM_UTF16_BIG, data, size, offset, max);
}
