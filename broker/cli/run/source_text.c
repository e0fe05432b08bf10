#include "broker/cli/run/source_text.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <regex.h>
#include <stdint.h>
#include <string.h>

/* PEP 263: in a comment on line 1, or on line 2 if line 1 holds no code. NULL if there is none. */
static char *declared_encoding(const char *text)
{
    regex_t pattern;
    regmatch_t match[2];
    char *name = NULL;
    if (regcomp(&pattern, "coding[:=][ \t]*([-_.[:alnum:]]+)", REG_EXTENDED) != 0)
        abort();
    for (int number = 1; number <= 2 && !name && strchr("#\n", text[strspn(text, " \t\f")]); number++) {
        size_t size = strcspn(text, "\n");
        auto_free char *line = xmemdup(text, size);
        if (regexec(&pattern, line, COUNT_OF(match), match, 0) == 0)
            name = xmemdup(line + match[1].rm_so, (size_t)(match[1].rm_eo - match[1].rm_so));
        text += size + (text[size] == '\n');
    }
    regfree(&pattern);
    return name;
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
    size_t taken = utf8_convert(text, converter, source.data, source.size);
    iconv_close(converter);
    if (taken < source.size)
        return error_set(err, ERR_INVALID, "line %zu is not valid %s", line_number_at(source.data, taken), encoding);
    return 0;
}

int source_text_decode(struct buffer *out, const char *data, size_t size, struct error *err)
{
    auto_buffer struct buffer saved = { 0 };
    utf8_from_saved_file(&saved, data, size);
    if (strlen(buffer_text(&saved)) != saved.size)
        return error_set(err, ERR_INVALID, "it holds NUL bytes, so it is not a script (or is UTF-16 with no mark)");
    for (const char *rest = buffer_text(&saved); *rest;) {
        size_t plain = strcspn(rest, "\r");
        buffer_append(out, rest, plain);
        rest += plain;
        if (*rest && *++rest != '\n')
            buffer_append_text(out, "\n");
    }

    bool has_mark = utf8_bom_size(data, size) || utf8_has_utf16_mark(data, size);
    auto_free char *encoding = has_mark ? NULL : declared_encoding(buffer_text(out));
    if (encoding && strncasecmp(encoding, "utf", 3) != 0 && convert(out, encoding, err) < 0)
        return -1;
    size_t valid = utf8_valid_prefix(buffer_text(out), out->size);
    if (valid < out->size)
        return error_set(err, ERR_INVALID,
                         "line %zu is not UTF-8; save it as UTF-8, or start it with a line such as '# coding: cp1252'",
                         line_number_at(out->data, valid));
    return 0;
}
