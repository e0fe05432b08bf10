/* print.h: what commands print. Text from a sandbox or a key's owner cannot drive the terminal. */
#pragma once

#include "base/cleanup.h"

#include <jansson.h>

struct column {
    const char *title;
    const char *key; /* In each row; "a.b" reaches into an object. An absent value prints as "-". */
};

/* `rows` is an array of objects; `columns` ends with `{ 0 }`. */
void print_table(const struct column *columns, const json_t *rows);
/* Indented on a terminal, else on one line. */
void print_json(const json_t *value);
/* A label, then each line of the text behind a margin, so that none can pass for one of ours. */
void print_block(const char *label, const char *text, size_t size);
/* These print exactly one line: control characters, newlines included, are spelled out. */
/* On stderr: "cellblock: ...". */
PRINTF_LIKE(1, 2) void print_note(const char *format, ...);
/* print_note for each of a reply's `notices`. */
void print_notices(const json_t *reply);
PRINTF_LIKE(1, 2) void print_plain_line(const char *format, ...);
