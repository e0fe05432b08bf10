/* walk.h: a bounded visit to a tree that may change under it. It blocks, and follows no link and no mount. */
#pragma once

#include "base/string_list.h"
#include "sandbox/files/stamp.h"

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

#define WALK_REMEMBERED_FOLDERS 3

/* The sorted names of the large folders in which a walk stopped, so that the next need not read them again while they
 * are unchanged. A zeroed struct is empty. */
struct walk_memory {
    struct remembered_folder {
        dev_t device;
        struct file_stamp stamp;
        struct strings names;
    } folders[WALK_REMEMBERED_FOLDERS];
};

bool walk_memory_is_empty(const struct walk_memory *self);
void walk_memory_free(struct walk_memory *self);

struct walk {
    int max_depth;     /* 1 visits the children. */
    size_t budget;     /* Names that may still be read. */
    bool exhausted;    /* Set when the budget ran out. */
    int error;         /* The errno of a folder that could not be listed, or a name that could not be examined. */
    const char *after; /* Optional: it visits only what follows this path, which is below the top. */
    struct walk_memory *memory; /* Optional. */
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
