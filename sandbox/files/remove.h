/* remove.h: deleting a tree that a sandbox made, however deep it is and whatever its modes. It blocks.
 * Unlike the spawner's walk_remove, which sweeps up after a sandbox has ended, it is bounded against code that still
 * runs, and reports what it could not remove. */
#pragma once

#include "base/cleanup.h"

/* Removes `name` from `folder_fd`, following no link and entering no mount. Returns -1 with errno set. */
MUST_USE int remove_tree_at(int folder_fd, const char *name);
