/* whole_file.h: small host files, read or written in one step. These block: use them at start-up, in the CLI or on
 * the thread pool, and never on a path that a sandbox can write. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <sys/types.h>

/* Append to `out`. More than `limit` bytes is ERR_TOO_LARGE. */
MUST_USE int file_read(const char *path, size_t limit, struct buffer *out, struct error *err);
MUST_USE int fd_read_all(int fd, size_t limit, struct buffer *out, struct error *err);
/* For a file that a person saved: appends it as utf8_from_saved_file does. */
MUST_USE int file_read_text(const char *path, size_t limit, struct buffer *out, struct error *err);
/* Returns -1 with errno set. */
MUST_USE int fd_write_all(int fd, const void *data, size_t size);
/* Writes beside `path`, syncs and renames, so that a crash leaves the old content or the new. */
MUST_USE int file_replace(const char *path, const void *data, size_t size, mode_t mode, struct error *err);
/* Like mkdir -p. */
MUST_USE int make_folders(const char *path, mode_t mode, struct error *err);
