/* upload.h: a file written piece by piece in bounded memory. The old content stays until the last piece is in.
 * Paths are as in files.h. Loop thread only; no callback runs inside these functions. */
#pragma once

#include "sandbox/files/files.h"

struct file_upload;

struct file_upload_events {
    /* The path is good and there is room (again). */
    void (*wants_more)(void *arg);
    /* At most once, and possibly before file_upload_finish. `err` is NULL if the file is in place. */
    void (*done)(void *arg, const struct error *err);
};

/* Copies `attributes` (see attributes.h), which may be NULL. `mode` is as in struct file_content. */
struct file_upload *file_upload_new(const struct file_root *root, const char *path, mode_t mode,
                                    const json_t *attributes, const struct file_upload_events *events, void *arg);
/* Copies the bytes. On false, wait for `wants_more`. */
bool file_upload_write(struct file_upload *self, const char *data, size_t size);
void file_upload_finish(struct file_upload *self);
/* Leads to `done` with `cause`, once the room that it took is free. A file that is already being put in place stays. */
void file_upload_abandon(struct file_upload *self, const struct error *cause);
/* Discards it if it is unfinished, in its own time, and stops the callbacks. Allowed inside them; safe to repeat. */
void file_upload_destroy(struct file_upload **address);
