/* json.h: short forms over jansson. Getters take a NULL object and treat a wrong type as absent. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define JSON_MAX_DEPTH 64
#define JSON_MAX_VALUES 200000

/* A new JSON string from any bytes; invalid UTF-8 is repaired. json_text(NULL) is JSON null. */
json_t *json_bytes(const char *data, size_t size);
json_t *json_text(const char *text);
PRINTF_LIKE(1, 2) json_t *json_textf(const char *format, ...);

/* NULL if absent. */
const char *json_get_text(const json_t *object, const char *key);
int64_t json_get_integer(const json_t *object, const char *key, int64_t fallback);
double json_get_number(const json_t *object, const char *key, double fallback);
bool json_get_bool(const json_t *object, const char *key);

/* Appends compact JSON. `flags` adds to jansson's, such as JSON_ENSURE_ASCII. */
void json_append(struct buffer *out, const json_t *value, size_t flags);
/* {"error": {"code", "message"}} */
json_t *json_refusal(const struct error *err);

/* Parses what a client sent. Takes a byte order mark, NULs in strings and lone surrogate escapes (as U+FFFD).
 * Refuses duplicate keys, nesting past JSON_MAX_DEPTH and more than JSON_MAX_VALUES. Safe on any thread. */
json_t *json_parse_request(const char *data, size_t size, struct error *err);
/* The same, with other limits. */
json_t *json_parse_within(const char *data, size_t size, size_t max_depth, size_t max_values, struct error *err);

/* Roughly how many bytes of memory `value` takes. */
size_t json_weight(const json_t *value);
