/* archiver.h: a folder as a tar or zip, made piece by piece in bounded memory. It holds files, folders and links, and
 * follows no link below the folder. Paths are as in files.h. Loop thread only; no callback runs inside these. */
#pragma once

#include "sandbox/files/files.h"

enum archive_form { PACK_TAR, PACK_TAR_GZ, PACK_ZIP };

struct archiver;

/* A piece may be empty. With `err` there is none, and no more can follow. */
typedef void archive_piece_fn(void *arg, const char *data, size_t size, bool is_last, const struct error *err);

struct archiver *archiver_new(const struct file_root *root, const char *path, enum file_reach reach,
                              enum archive_form form, archive_piece_fn *done, void *arg);
/* Before the first piece: narrows it to the chosen paths below the folder, each of which must exist. */
void archiver_choose(struct archiver *self, const char *name);
/* Asks for the next piece. One at a time. */
void archiver_next(struct archiver *self);
/* Stops the callback. Allowed inside it; safe to repeat. */
void archiver_destroy(struct archiver **address);
