/* unlock.h: opening a file or folder whose owner has taken away its own permission, as any owner can. It blocks. */
#pragma once

#include "base/cleanup.h"

#include <sys/stat.h>

/* Start with UNLOCKED_NOTHING. */
struct unlocked {
    int fd;
    struct stat status; /* From before its mode was widened. */
    mode_t lent;
};

#define UNLOCKED_NOTHING ((struct unlocked){ .fd = -1 })

/* Opens `name` with `flags`, and adds the bits of `needed` to its mode until unlocked_close. It must be a folder if
 * `flags` has O_DIRECTORY, and otherwise a regular file: anything else, a link too, is ENOENT. Returns -1 with errno
 * set. */
MUST_USE int unlocked_open(struct unlocked *self, int folder_fd, const char *name, int flags, mode_t needed);
/* Safe to repeat. */
void unlocked_close(struct unlocked *self);
#define auto_unlocked __attribute__((cleanup(unlocked_close)))
