/* mounts.h: short forms over Linux's descriptor-based mount calls. Failures return -1 with errno set. */
#pragma once

#include <stdint.h>
#include <sys/mount.h>

#define MOUNT_WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define MOUNT_READ_ONLY (MOUNT_WRITABLE | MOUNT_ATTR_RDONLY)

/* A detached, private copy of `path` and the mounts beneath it, each with `attributes` added. */
int mount_copy(int folder, const char *path, uint64_t attributes);
/* A detached new file system. `options` alternates names and values, and ends with NULL. */
int mount_new(const char *type, const char *const *options, unsigned attributes);
/* Attaches `tree` at `path`, which may be "" for `folder` itself. */
int mount_attach(int tree, int folder, const char *path);
/* mount_copy, then mount_attach. */
int mount_bind(int from_folder, const char *from, int to_folder, const char *to, uint64_t attributes);
/* Affects that one mount. */
int mount_make_read_only(int tree);
