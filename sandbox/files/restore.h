/* restore.h: making a sandbox's folders equal to a saved tree. It blocks, and follows no link and no mount. */
#pragma once

#include "sandbox/files/files.h"
#include "sandbox/files/tree_index.h"

/* For those of `folders` that `wanted` has. What is already equal is not touched, a changed file keeps its inode, and
 * what stands where the index has TREE_UNSAVED stays. `present`, which may be empty, is the latest index of the same
 * jail: its stamps save reading. Gives `wanted` stamps of its own. A failure may leave the work partly done. */
MUST_USE int tree_restore(const struct file_root *root, enum saved_folders folders, struct tree_index *wanted,
                          const struct tree_index *present, const struct tree_store *store, struct error *err);
