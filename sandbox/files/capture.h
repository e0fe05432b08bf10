/* capture.h: saving a sandbox's folders, which may change meanwhile. It blocks, and follows no link and no mount. */
#pragma once

#include "sandbox/files/files.h"
#include "sandbox/files/tree_index.h"

#define CAPTURE_MAX_LOST 100

/* Fills the empty `out`. A file that still has its stamp in `earlier`, whose blobs `store` must have, is not read.
 * Appends {name, type, reason} to `lost` for what cannot be saved; past the limit, one item counts the rest. */
MUST_USE int tree_capture(const struct file_root *root, enum saved_folders folders, const struct tree_index *earlier,
                          const struct tree_store *store, struct tree_index *out, json_t *lost, struct error *err);
