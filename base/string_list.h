/* string_list.h: an owned list of strings, shaped for argv and envp. A zeroed struct is empty. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>

struct strings {
    char **items; /* NULL while empty; otherwise ends with NULL. */
    size_t count;
};

/* Copies `text`. */
void strings_add(struct strings *self, const char *text);
PRINTF_LIKE(2, 3) void strings_addf(struct strings *self, const char *format, ...);
bool strings_contain(const struct strings *self, const char *text);
void strings_free(struct strings *self);

#define auto_strings __attribute__((cleanup(strings_free)))
