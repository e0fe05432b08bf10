/* file_set.h: files held in memory, to be written into one fresh jail after another: a job's own, or what its compiler
 * left. Loop thread only; the work runs on the thread pool with the jail's ids. */
#pragma once

#include "sandbox/files/files.h"

#include <sys/stat.h>

struct file_work;

struct held_file {
    char *path;  /* As in files.h. */
    mode_t mode; /* With its type: a file, a folder or a link. */
    char *data;  /* A link's target. Ends with a NUL beyond `size`. */
    size_t size;
    struct timespec modified; /* Zero means when it is written. */
};

/* Read-only once it is shared. */
struct file_set {
    struct held_file *files;
    size_t count;
    size_t bytes;
    json_t *left_out; /* Of a fetch: [{name, reason}]. */
    unsigned references;
};

struct file_set *file_set_new(void);
/* Steals `file`'s path and data. */
void file_set_add(struct file_set *self, struct held_file file);
struct file_set *file_set_ref(struct file_set *self);
/* Clears the pointer. Safe on NULL. */
void file_set_unref(struct file_set **self);

/* Runs on a later turn of the loop, when the work's handle is void. Both pointers are borrowed, and one is NULL. */
typedef void file_work_fn(void *arg, struct file_set *files, const struct error *err);

struct file_work *file_set_write(const struct file_root *root, struct file_set *files, file_work_fn *done, void *arg);
/* Takes the workspace, and /tmp but for the hidden entries at its top, where toolchains keep their caches. More than
 * `max_bytes` is ERR_TOO_LARGE. */
struct file_work *file_set_capture(const struct file_root *root, size_t max_bytes, file_work_fn *done, void *arg);
/* Takes the regular files that the array `paths` names, as far as `max_bytes` allows, and notes the others. */
struct file_work *file_set_fetch(const struct file_root *root, const json_t *paths, size_t max_bytes,
                                 file_work_fn *done, void *arg);
/* `done` will not run. Clears the pointer; safe on NULL. */
void file_work_cancel(struct file_work **self);
