/* contexts.h: a sandbox's contexts as E2B shows them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct visit;

bool contexts_has(const struct visit *visit, const char *context_id);
/* E2B lists its Python and JavaScript contexts from the start. Here they are listed too, and made on first use. */
bool contexts_is_promised(const struct visit *visit, const char *context_id);
/* The body's `language` without the spaces around it, as a new value; NULL if it has none. */
json_t *contexts_language(const json_t *body);
