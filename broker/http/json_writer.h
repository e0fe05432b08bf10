/* json_writer.h: writes out a large JSON value a part at a time, so that its whole text is never in memory. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>
#include <stdbool.h>

struct json_writer;

/* The caller may go on to change the value's arrays and objects, but not its strings and numbers, which are shared.
 * The writer may then be used on another thread. */
struct json_writer *json_writer_new(const json_t *value);
void json_writer_destroy(struct json_writer **self);

/* Appends until `out` has `size` bytes or more: a string is not divided. Returns whether that was the last part. */
bool json_writer_write(struct json_writer *self, struct buffer *out, size_t size);
