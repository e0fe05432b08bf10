/* left_behind.h: what a save cannot hold. It is listed in the save, and named when the sandbox comes back. */
#pragma once

#include "base/notices.h"

struct sandbox;

/* A new object. */
json_t *left_behind_list(const struct sandbox *sandbox);
/* A notice for each kind of thing in `list` (may be NULL) that `sandbox` no longer has. */
void left_behind_tell(const struct sandbox *sandbox, const json_t *list, struct notices *out);
/* The same, for files that a restore gave as `lost`. */
void left_behind_tell_files(const json_t *lost_files, struct notices *out);
