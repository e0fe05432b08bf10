/* attributes.h: a file's extended attributes in the "user." namespace, as a JSON object of text, named without that
 * prefix. These block. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Of one file's names and values together. It is about what ext4 holds. */
#define ATTRIBUTES_MAX_BYTES 4000

/* A new object, or NULL if `name` has none or more than the limit. An empty `name` stands for `folder_fd` itself, and
 * no link is followed. Adds the bytes that were looked at to `*cost`. */
json_t *attributes_read(int folder_fd, const char *name, size_t *cost);
/* `attributes` may be NULL. `path` is for the error. */
MUST_USE int attributes_write(int fd, const json_t *attributes, const char *path, struct error *err);
/* Whether an object of strings fits the limits. It does not block. */
MUST_USE int attributes_check(const json_t *attributes, struct error *err);
