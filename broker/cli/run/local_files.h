/* local_files.h: local files as `cellblock job` sends them, which is also what its receipt's hash covers. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/string_list.h"

#include <jansson.h>

/* "-" is stdin. */
MUST_USE int local_input_read(const char *path, struct buffer *out, struct error *err);
/* A new array for run_job's `files`, or NULL. `program` may be NULL. */
json_t *local_files_read(const char *program, const struct strings *others, struct error *err);
