/* json_schema.h: checks a value against a client's JSON Schema (drafts 7 to 2020-12). `format`, the `unevaluated`
 * keywords and `$dynamicRef` assert nothing, and `$ref` reaches only within the schema. Safe on any thread. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* ERR_INVALID, with a message that starts with the path ("arguments.rows[2]: ..."), in which `name` is the root.
 * The work is bounded: a check that would take longer fails too. */
MUST_USE int json_schema_check(const json_t *schema, const json_t *value, const char *name, struct error *err);
