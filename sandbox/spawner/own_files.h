/* own_files.h: a copy in memory of our libexec and share folders, taken when the broker starts. Jails are shown the
 * copy, so an upgrade on disk never mixes two versions in a running broker. */
#pragma once

#include "sandbox/spawner/site.h"

/* Call it once, in the spawner's own mount namespace. */
MUST_USE int own_files_copy(const struct site *site, struct error *err);
/* A new path: where the copy has `host_path`, or `host_path` itself if it is none of ours. */
char *own_files_path(const struct site *site, const char *host_path);
