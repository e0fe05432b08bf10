/* repair.h: the JSON that real kernels send, made acceptable to a strict parser. Safe on any thread.
 *
 *   invalid UTF-8, lone surrogates    U+FFFD
 *   NUL in a key                      U+FFFD
 *   raw control characters            escaped
 *   NaN, Infinity, -Infinity          null
 *   numbers past int64 or double      strings with the same digits
 *   nesting past JMSG_MAX_DEPTH       the string JMSG_TOO_DEEP
 *
 * Other bytes pass unchanged, and the syntax is left for the parser to judge. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

#define JMSG_MAX_DEPTH 128
/* A parsed value can take 240 bytes of heap, so this bounds one message at about 120 MB for a moment. */
#define JMSG_MAX_VALUES 500000
#define JMSG_TOO_DEEP "[nested too deeply]"

/* Appends the repaired text. Fails with ERR_TOO_LARGE past `max_values`, in which keys count too. */
MUST_USE int jmsg_repair(struct buffer *out, const char *data, size_t size, size_t max_values, struct error *err);

/* Repairs `data` into the empty buffer `text` and parses that as an object. Strings in it may hold NUL. */
json_t *jmsg_parse_object(struct buffer *text, const char *data, size_t size, size_t max_values, struct error *err);
