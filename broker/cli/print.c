#include "broker/cli/print.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "base/terminal_text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const json_t *value_at(const json_t *row, const char *key)
{
    size_t size = strcspn(key, ".");
    auto_free char *first = xmemdup(key, size);
    const json_t *value = json_object_get(row, first);
    return key[size] ? value_at(value, key + size + 1) : value;
}

static void add_cell(struct strings *cells, const json_t *value)
{
    auto_buffer struct buffer text = { 0 };
    if (json_is_string(value))
        buffer_append(&text, json_string_value(value), json_string_length(value));
    else if (json_is_real(value))
        buffer_printf(&text, "%g", json_real_value(value));
    else if (value && !json_is_null(value))
        json_append(&text, value, JSON_ENCODE_ANY);

    auto_buffer struct buffer plain = { 0 };
    terminal_escape_controls(&plain, buffer_text(&text), text.size);
    for (size_t i = 0; i < plain.size; i++)
        if (plain.data[i] == '\n' || plain.data[i] == '\t')
            plain.data[i] = ' ';
    strings_add(cells, plain.size ? plain.data : "-");
}

static size_t count_characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += ((unsigned char)*text & 0xC0) != 0x80;
    return count;
}

void print_table(const struct column *columns, const json_t *rows)
{
    auto_strings struct strings cells = { 0 };
    size_t count = 0;
    for (; columns[count].title; count++)
        strings_add(&cells, columns[count].title);
    if (count == 0)
        return;
    size_t index;
    json_t *row;
    json_array_foreach (rows, index, row)
        for (const struct column *column = columns; column->title; column++)
            add_cell(&cells, value_at(row, column->key));

    auto_free size_t *widths = xcalloc(count, sizeof *widths);
    for (size_t i = 0; i < cells.count; i++)
        if (count_characters(cells.items[i]) > widths[i % count])
            widths[i % count] = count_characters(cells.items[i]);
    for (size_t i = 0; i < cells.count; i++) {
        if (i % count == count - 1)
            printf("%s\n", cells.items[i]);
        else
            printf("%s%*s", cells.items[i], (int)(widths[i % count] - count_characters(cells.items[i]) + 2), "");
    }
}

void print_json(const json_t *value)
{
    /* JSON escapes the C0 controls by itself, but not the C1 controls that a terminal also obeys. */
    size_t flags = isatty(STDOUT_FILENO) ? JSON_INDENT(2) | JSON_ENSURE_ASCII : JSON_COMPACT;
    json_dumpf(value, stdout, flags | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}

/* A newline in a name would let the rest of it pass for a line of ours. */
PRINTF_LIKE(3, 0) static void print_one_line(FILE *out, const char *prefix, const char *format, va_list arguments)
{
    auto_free char *text = xvasprintf(format, arguments);
    auto_buffer struct buffer plain = { 0 }, line = { 0 };
    terminal_escape_controls(&plain, text, strlen(text));
    for (const char *at = buffer_text(&plain); *at; at++)
        buffer_append(&line, *at == '\n' ? "\\x0a" : at, *at == '\n' ? 4 : 1);
    fprintf(out, "%s%s\n", prefix, buffer_text(&line));
}

void print_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    print_one_line(stderr, "cellblock: ", format, arguments);
    va_end(arguments);
}

void print_plain_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_one_line(stdout, "", format, arguments);
    va_end(arguments);
}

void print_block(const char *label, const char *text, size_t size)
{
    auto_buffer struct buffer plain = { 0 };
    terminal_escape_controls(&plain, text, size);
    print_plain_line("  %s:", label);
    for (const char *line = buffer_text(&plain); *line;) {
        size_t length = strcspn(line, "\n");
        printf("  | %.*s\n", (int)length, line);
        line += length + (line[length] == '\n');
    }
}

void print_notices(const json_t *reply)
{
    size_t i;
    json_t *notice;
    json_array_foreach (json_object_get(reply, "notices"), i, notice) {
        if (json_is_string(notice))
            print_note("%s", json_string_value(notice));
    }
}
