/* encoding.h: base64, hex and percent encoding. Each function appends to `out`. */
#pragma once

#include "base/buffer.h"

void base64_encode(struct buffer *out, const void *data, size_t size);
/* Skips white space; padding is optional. Returns -1 on any other stray character. */
MUST_USE int base64_decode(struct buffer *out, const char *text, size_t size);
void hex_encode(struct buffer *out, const void *data, size_t size);
MUST_USE int hex_decode(struct buffer *out, const char *text, size_t size);
/* Escapes all but unreserved characters and those in `keep`. */
void percent_encode(struct buffer *out, const char *text, const char *keep);
/* Returns -1 on a broken escape or a NUL. */
MUST_USE int percent_decode(struct buffer *out, const char *text, size_t size);
