/* version_range.h: the version ranges of npm's semver, by which Piston's clients choose a runtime. */
#pragma once

#include <stdbool.h>

/* Takes "*", "3", "3.x", "3.11.2", ^, ~, comparisons, "A - B", spaces for "and" and "||" for "or".
 * A range that cannot be read holds no version. */
bool version_in_range(const char *version, const char *range);

/* A new MAJOR.MINOR.PATCH for a version with more or fewer parts. */
char *version_as_semver(const char *version);
