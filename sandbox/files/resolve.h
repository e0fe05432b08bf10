/* resolve.h: opening a sandbox's paths without ever leaving it. These block, so they run on the thread pool.
 * The sandbox can rearrange its files at any moment: a path is opened once, and the descriptor is what gets checked. */
#pragma once

#include "sandbox/files/files.h"

#include <limits.h>

/* An upload has a name that starts with this for the moment before it takes its place. */
#define UPLOAD_NAME_PREFIX ".cellblock-upload-"
/* The same for one that replaces a file, so that a watch can tell the two apart. */
#define REPLACEMENT_NAME_PREFIX UPLOAD_NAME_PREFIX "over-"

/* A name in an open folder. Start with `{ .folder_fd = -1 }`. */
struct place {
    int folder_fd;
    char name[NAME_MAX + 1];
};

enum place_flag {
    PLACE_MAKE_PARENTS = 1 << 0,
    PLACE_FOLLOW_LINK = 1 << 1,
};

/* The same root with a descriptor of its own, for the caller to close. It is -1 if none is left. */
struct file_root file_root_copy(const struct file_root *root);

/* Gives this thread's file operations the sandbox's ids. Always follow with file_root_leave. */
MUST_USE int file_root_enter(const struct file_root *root, struct error *err);
void file_root_leave(void);

/* Opens `path` with `flags`, checks that it lies within `reach`, and returns the descriptor. */
MUST_USE int resolve_path(const struct file_root *root, const char *path, enum file_reach reach, int flags,
                          struct error *err);
/* Opens the folder that holds the last component of `path`, which need not exist and may not be a mount point. */
MUST_USE int resolve_place(const struct file_root *root, const char *path, unsigned flags, struct place *out,
                           struct error *err);
/* Opens a folder below `folder_fd` for reading, through no link and no mount. Returns -1 with errno set. */
MUST_USE int open_folder_beneath(int folder_fd, const char *path);
/* Fails with EBUSY if something is mounted on `name`. Linux refuses only within the mount's own namespace: from the
 * broker's, removing or replacing the name would undo the mount. */
MUST_USE int refuse_mount_point(int folder_fd, const char *name);
/* Opens for reading what the O_PATH descriptor `fd` stands for. Returns -1 with errno set. */
MUST_USE int reopen_for_reading(int fd);

/* Describes errno as a fault of the caller's `path` wherever it is one. */
int path_error(struct error *err, const char *path);
int folder_in_the_way(struct error *err, const char *path);

void place_close(struct place *self);
#define auto_place __attribute__((cleanup(place_close)))
