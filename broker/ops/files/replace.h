/* replace.h: one piece of a text in place of another. A line end matches whether it is LF or CRLF, and the new lines
 * end as their neighbours do, unless the old text spells out its CRs. All other bytes stay. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

#define REPLACE_MAX_BYTES (16 << 20)

struct replacement {
    struct buffer old_text, new_text; /* The first is not empty. */
    bool everywhere;
    size_t count, first_line; /* Set on success. */
};

/* Appends the new text. No match, or several without `everywhere`, is ERR_CONFLICT, and its message shows where. */
MUST_USE int replacement_apply(struct replacement *self, const struct buffer *text, struct buffer *out,
                               struct error *err);
