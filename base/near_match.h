/* near_match.h: "did you mean". */
#pragma once

#include <stdbool.h>

/* Whether `typed` is a likely slip for `name`: a few edits away, or its beginning. Ignores ASCII case. */
bool near_match(const char *typed, const char *name);
