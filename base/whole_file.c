#include "base/whole_file.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define CHUNK_BYTES 65536

/* An inherited descriptor may be non-blocking. */
static bool can_retry(int fd, short events)
{
    return errno == EINTR ||
           (errno == EAGAIN && (poll(&(struct pollfd){ fd, events, 0 }, 1, -1) > 0 || errno == EINTR));
}

int fd_read_all(int fd, size_t limit, struct buffer *out, struct error *err)
{
    for (size_t total = 0; total <= limit;) {
        ssize_t count = read(fd, buffer_reserve(out, CHUNK_BYTES), CHUNK_BYTES);
        if (count == 0)
            return 0;
        if (count < 0 && can_retry(fd, POLLIN))
            continue;
        if (count < 0)
            return error_errno(err, "read");
        buffer_resize(out, out->size + (size_t)count);
        total += (size_t)count;
    }
    return error_set(err, ERR_TOO_LARGE, "larger than the limit of %zu bytes", limit);
}

int file_read(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "open %s", path);
    return fd_read_all(fd, limit, out, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

int file_read_text(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    auto_buffer struct buffer saved = { 0 };
    if (file_read(path, limit, &saved, err) < 0)
        return -1;
    utf8_from_saved_file(out, buffer_text(&saved), saved.size);
    return 0;
}

int fd_write_all(int fd, const void *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        ssize_t count = write(fd, (const char *)data + at, size - at);
        if (count < 0 && !can_retry(fd, POLLOUT))
            return -1;
        at += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

int file_replace(const char *path, const void *data, size_t size, mode_t mode, struct error *err)
{
    auto_free char *draft = xasprintf("%s.XXXXXX", path);
    auto_fd int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "write %s", path);
    if (fchmod(fd, mode) < 0 || fd_write_all(fd, data, size) < 0 || fsync(fd) < 0 || rename(draft, path) < 0) {
        error_errno(err, "write %s", path);
        unlink(draft);
        return -1;
    }
    auto_fd int folder = open(dirname(draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0)
        fsync(folder);
    return 0;
}

int make_folders(const char *path, mode_t mode, struct error *err)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        auto_free char *folder = xmemdup(path, (size_t)(end - path));
        if (mkdir(folder, mode) < 0 && errno != EEXIST)
            return error_errno(err, "make the folder %s", folder);
    }
    return 0;
}
