/* change_log.h: the net effect of a series of changes to a tree, in bounded memory. Pure. A zeroed struct is empty. */
#pragma once

#include "base/string_list.h"

#include <stdint.h>

/* Paths are sorted, and may hold any bytes. */
struct file_changes {
    struct strings changed; /* Files and links that were made or written. */
    struct strings deleted; /* Those that were there before. A folder that was moved away ends with a slash. */
    bool is_incomplete;     /* There may be more of either. */
};

void file_changes_free(struct file_changes *self);

struct path_set {
    void *tree;
    size_t count, bytes;
};

struct change_log {
    struct path_set present, deleted;
    bool is_incomplete;
};

/* `mask` is inotify's. A scan's finding counts as IN_MODIFY. */
void change_log_add(struct change_log *self, const char *path, uint32_t mask);
/* Stops reporting `path`, and all below it, as changed. */
void change_log_withdraw(struct change_log *self, const char *path);
struct file_changes change_log_read(const struct change_log *self);
void change_log_free(struct change_log *self);
