/* source_text.h: a script as its author saved it, made into the text that a kernel takes. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Fills the empty `out` with UTF-8 and LF line ends. Takes a byte order mark, UTF-16, CRLF and Python's `coding:` line.
 */
MUST_USE int source_text_decode(struct buffer *out, const char *data, size_t size, struct error *err);
