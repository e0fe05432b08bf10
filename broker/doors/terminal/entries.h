/* entries.h: a FileEntry in Open Terminal's words. Pure. */
#pragma once

#include <jansson.h>

/* "file" or "directory". */
const char *entry_type(const json_t *entry);
/* A new {type, size, modified}, with `name` under `name_key`. */
json_t *entry_describe(const json_t *entry, const char *name_key, const char *name);
