/* details.h: a sandbox in E2B's words, and the filters of its list. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct visit;

#define E2B_TEMPLATE "code-interpreter-v1"

/* Whether `name` is one of E2B's own templates, which all stand for the key's default profile. */
bool details_is_stock_template(const char *name);
/* A new object, from a sandbox as get_sandbox describes it. */
json_t *details_of(const json_t *sandbox, const struct visit *visit);
/* Seconds since 1970 for an RFC 3339 time, or -1. */
double details_parse_time(const char *text);

/* A new {key: value} from the list's `metadata` query value, which is itself a query string. */
json_t *details_parse_metadata_filter(const char *query, struct error *err);
bool details_match_metadata(const json_t *details, const json_t *filter);
