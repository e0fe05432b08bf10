/* lines.h: a stream of bytes cut into lines of bounded length. Start with `(struct lines){ .limit = bytes }`. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

/* `line` has no line end, and is blank only with `keeps_blanks`. It is NULL, once, for a line that is past the limit.
 */
typedef void line_fn(void *arg, const char *line, size_t size);

struct lines {
    size_t limit;
    bool keeps_blanks;
    line_fn *spill; /* Optional: gets a line that is past the limit, in pieces. Its NULL then comes at its end. */
    struct buffer partial;
    bool overlong;
};

void lines_feed(struct lines *self, const char *data, size_t size, line_fn *take, void *arg);
/* Hands over a last line that has no line end. */
void lines_finish(struct lines *self, line_fn *take, void *arg);
void lines_free(struct lines *self);
