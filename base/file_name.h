/* file_name.h: a file's name, which is any bytes, as text and back. A byte that is not UTF-8 is spelled as U+FFFD and
 * two capital hex digits. Every name has a spelling of its own, and nearly all are their own. */
#pragma once

#include <jansson.h>

/* A new JSON string. */
json_t *file_name_spell(const char *bytes);
/* A new string, which has the same slashes and dots as `spelling`. */
char *file_name_bytes(const char *spelling);
