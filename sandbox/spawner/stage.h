/* stage.h: the /etc and /dev that jails get, made once in the spawner's own mount namespace. */
#pragma once

#include "base/error.h"

#include <time.h>

/* Start with `{ .fd = -1 }`. */
struct stage {
    int fd; /* Holds "etc" and "dev". */
    struct timespec host_etc_changed;
};

/* Mounts the stage in `run_folder`, or mounts it anew if packages have changed the host's /etc since. */
MUST_USE int stage_refresh(struct stage *self, const char *run_folder, struct error *err);
