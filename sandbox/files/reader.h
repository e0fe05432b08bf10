/* reader.h: a regular file read piece by piece. It is opened once, so every piece comes from the same file.
 * Paths are as in files.h. Loop thread only; no callback runs inside these functions. */
#pragma once

#include "sandbox/files/files.h"

struct file_reader;

struct file_piece {
    const char *data;
    size_t size;        /* Less than was asked for only at the end of the file. */
    int64_t file_size;  /* When it was opened. */
    int64_t changed_ns; /* The same. No program can set it back. */
};

/* One of `piece` and `err` is set. A folder fails with the code "is_a_folder". */
typedef void file_piece_fn(void *arg, const struct file_piece *piece, const struct error *err);

struct file_reader *file_reader_new(const struct file_root *root, const char *path, enum file_reach reach, void *arg);
/* One read at a time. */
void file_reader_read(struct file_reader *self, int64_t offset, size_t size, file_piece_fn *done);
/* Stops the callback. Allowed inside it; safe to repeat. */
void file_reader_destroy(struct file_reader **address);
