/* draft.h: a file's next content, which replaces the old in one step or not at all. These block. */
#pragma once

#include "sandbox/files/resolve.h"

/* Start with DRAFT_EMPTY. */
struct draft {
    struct place place;
    int fd;
    mode_t mode; /* Set last, since a read-only file takes no attributes. */
    bool replaces;
    char name[48]; /* Empty while the draft has no name in its folder. */
};

#define DRAFT_EMPTY ((struct draft){ .place.folder_fd = -1, .fd = -1 })

/* Makes the parents of `path`. A `mode` of 0 keeps that of the file being replaced. Write the content to `fd`. */
MUST_USE int draft_open(struct draft *self, const struct file_root *root, const char *path, mode_t mode,
                        struct error *err);
MUST_USE int draft_publish(struct draft *self, const char *path, struct error *err);
/* Discards it unless it was published. Safe to repeat. */
void draft_close(struct draft *self);
