/* walk.h: a bounded visit to a tree that may change under it. It blocks, and follows no link and no mount. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

enum walk_step { WALK_ON, WALK_SKIP_CHILDREN, WALK_STOP };

struct walk_entry {
    int folder_fd;
    const char *name;
    const char *path; /* The walk's prefix, then the way down from there. */
    struct stat status;
};

struct walk {
    int max_depth;  /* 1 visits the children. */
    size_t budget;  /* Names that may still be read. */
    bool exhausted; /* Set when the budget ran out. */
    int error;      /* The errno of a folder that could not be listed, or a name that could not be examined. */
    /* Optional. Runs before a folder's names are read, for the top one too. */
    void (*enter)(struct walk *self, int folder_fd, const char *path);
    /* Depth first, in name order. */
    enum walk_step (*visit)(struct walk *self, const struct walk_entry *entry);
};

/* `folder_fd` is open for reading. `prefix` may be empty. */
void walk_tree(struct walk *self, int folder_fd, const char *prefix);

/* A new "folder/name", or "name" if `folder` is empty. */
char *path_below(const char *folder, const char *name);
/* Whether `path` is `folder` or lies below it. */
bool path_within(const char *path, const char *folder);
