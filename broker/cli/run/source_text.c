#include "broker/cli/run/source_text.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <iconv.h>
#include <stdint.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define MAX_UTF8_BYTES_PER_BYTE 4

/* PEP 263: a comment on one of the first two lines. NULL if there is none. */
static char *declared_encoding(const char *text)
{
    for (int number = 0; number < 2; number++) {
        size_t size = strcspn(text, "\n");
        auto_free char *line = xmemdup(text, size);
        const char *found = line[strspn(line, " \t\f")] == '#' ? strstr(line, "coding") : NULL;
        const char *after = found ? found + strlen("coding") : "";
        if (*after == ':' || *after == '=') {
            const char *name = after + 1 + strspn(after + 1, " \t");
            return xmemdup(name, strspn(name, NAME_CHARACTERS));
        }
        text += size + (text[size] == '\n');
    }
    return NULL;
}

static bool is_open(iconv_t converter)
{
    return (intptr_t)converter != -1;
}

/* Python writes latin-1 and euc_kr where iconv has latin1 and euc-kr. */
static iconv_t open_converter(const char *name)
{
    auto_buffer struct buffer dashed = { 0 };
    auto_buffer struct buffer joined = { 0 };
    for (const char *at = name; *at; at++) {
        bool separator = *at == '-' || *at == '_';
        buffer_append(&dashed, separator ? "-" : at, 1);
        buffer_append(&joined, at, !separator);
    }
    const char *const spellings[] = { name, buffer_text(&dashed), buffer_text(&joined) };
    iconv_t converter = iconv_open("UTF-8", spellings[0]);
    for (size_t i = 1; i < COUNT_OF(spellings) && !is_open(converter); i++)
        converter = iconv_open("UTF-8", spellings[i]);
    return converter;
}

static size_t line_number_at(const char *text, size_t offset)
{
    size_t number = 1;
    for (size_t i = 0; i < offset; i++)
        number += text[i] == '\n';
    return number;
}

static int convert(struct buffer *text, const char *encoding, struct error *err)
{
    iconv_t converter = open_converter(encoding);
    if (!is_open(converter))
        return error_set(err, ERR_INVALID, "its coding line names %s, which is unknown here", encoding);
    auto_buffer struct buffer source = *text;
    *text = (struct buffer){ 0 };
    size_t left = source.size, room = source.size * MAX_UTF8_BYTES_PER_BYTE;
    char *from = source.data, *to = buffer_reserve(text, room);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    buffer_resize(text, (size_t)(to - text->data));
    if (left > 0)
        return error_set(err, ERR_INVALID, "line %zu is not valid %s", line_number_at(source.data, source.size - left),
                         encoding);
    return 0;
}

static bool starts_with_mark(const char *data, size_t size)
{
    return utf8_bom_size(data, size) || (size >= 2 && (!memcmp(data, "\xFF\xFE", 2) || !memcmp(data, "\xFE\xFF", 2)));
}

int source_text_decode(struct buffer *out, const char *data, size_t size, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    utf8_from_saved_file(&text, data, size);
    if (strlen(buffer_text(&text)) != text.size)
        return error_set(err, ERR_INVALID, "it holds NUL bytes, so it is not a script (or is UTF-16 with no mark)");

    auto_free char *encoding = starts_with_mark(data, size) ? NULL : declared_encoding(buffer_text(&text));
    if (encoding && *encoding && strncasecmp(encoding, "utf", 3) != 0 && convert(&text, encoding, err) < 0)
        return -1;
    size_t valid = utf8_valid_prefix(buffer_text(&text), text.size);
    if (valid < text.size)
        return error_set(err, ERR_INVALID,
                         "line %zu is not UTF-8; save it as UTF-8, or add a line such as '# coding: cp1252'",
                         line_number_at(text.data, valid));

    for (const char *rest = buffer_text(&text); *rest;) {
        size_t plain = strcspn(rest, "\r");
        buffer_append(out, rest, plain);
        rest += plain;
        if (*rest && *++rest != '\n')
            buffer_append_text(out, "\n");
    }
    return 0;
}
