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
/* One line on stderr: "cellblock: ...". */
PRINTF_LIKE(1, 2) void print_note(const char *format, ...);
