/* install_paths.h: our own files, found from the running executable so that an installation can move.
 * They lie in libexec/cellblock and share/cellblock, beside the executable (a build) or one level up (installed). */
#pragma once

#include "base/error.h"

/* Return a new absolute path to an existing file or folder, or NULL with `err` filled. */
char *install_libexec_path(const char *name, struct error *err);
char *install_share_path(const char *name, struct error *err);
