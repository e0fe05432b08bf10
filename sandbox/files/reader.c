#include "sandbox/files/reader.h"

#include "base/events.h"
#include "base/memory.h"
#include "sandbox/files/resolve.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/stat.h>

struct file_reader {
    file_piece_fn *done; /* Set while a read is on the pool. */
    void *arg;
    bool destroyed;

    struct file_root root;
    char *path;
    enum file_reach reach;
    int fd;
    int64_t file_size, changed_ns;
    int64_t offset;
    size_t size;
    char *data;
    int result;
    struct error err;
};

/* The type is checked before the real open: opening a pipe or a device has effects. */
static int open_regular_file(struct file_reader *self)
{
    if (file_root_enter(&self->root, &self->err) < 0)
        return -1;
    auto_fd int fd = resolve_path(&self->root, self->path, self->reach, O_PATH, &self->err);
    struct stat status;
    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0)
        return path_error(&self->err, self->path);
    if (S_ISDIR(status.st_mode))
        return folder_in_the_way(&self->err, self->path);
    if (!S_ISREG(status.st_mode))
        return error_set(&self->err, ERR_INVALID, "%.400s is not a regular file", self->path);
    self->file_size = status.st_size;
    self->changed_ns = status.st_ctim.tv_sec * 1000000000 + status.st_ctim.tv_nsec;
    self->fd = reopen_for_reading(fd);
    return self->fd < 0 ? path_error(&self->err, self->path) : 0;
}

static int read_piece(struct file_reader *self)
{
    uint64_t left = self->offset < self->file_size ? (uint64_t)(self->file_size - self->offset) : 0;
    size_t wanted = left < self->size ? left : self->size;
    self->data = xrealloc(NULL, wanted + 1);
    for (self->size = 0; self->size < wanted;) {
        ssize_t got = pread(self->fd, self->data + self->size, wanted - self->size, self->offset + (off_t)self->size);
        if (got < 0)
            return path_error(&self->err, self->path);
        if (got == 0)
            break;
        self->size += (size_t)got;
    }
    return 0;
}

static void read_work(void *arg)
{
    struct file_reader *self = arg;
    if (self->fd < 0) {
        self->result = open_regular_file(self);
        file_root_leave();
        fd_close(&self->root.fd);
    }
    if (self->fd >= 0)
        self->result = read_piece(self);
}

static void discard_work(void *arg)
{
    struct file_reader *self = arg;
    fd_close(&self->fd);
    fd_close(&self->root.fd);
    free(self->path);
    free(self);
}

static void read_done(void *arg)
{
    struct file_reader *self = arg;
    file_piece_fn *done = take_ptr(&self->done);
    auto_free char *data = take_ptr(&self->data);
    struct error err = self->err;
    struct file_piece piece = {
        .data = data, .size = self->size, .file_size = self->file_size, .changed_ns = self->changed_ns
    };
    if (self->destroyed)
        pool_run(self->root.loop, discard_work, NULL, self);
    else if (self->result < 0)
        done(self->arg, NULL, &err);
    else
        done(self->arg, &piece, NULL);
}

struct file_reader *file_reader_new(const struct file_root *root, const char *path, enum file_reach reach, void *arg)
{
    struct file_reader *self = xnew(struct file_reader);
    *self = (struct file_reader){
        .arg = arg, .root = file_root_copy(root), .path = xstrdup(path), .reach = reach, .fd = -1
    };
    return self;
}

void file_reader_read(struct file_reader *self, int64_t offset, size_t size, file_piece_fn *done)
{
    assert(!self->done);
    self->done = done;
    self->offset = offset;
    self->size = size;
    pool_run(self->root.loop, read_work, read_done, self);
}

void file_reader_destroy(struct file_reader **address)
{
    struct file_reader *self = take_ptr(address);
    if (!self)
        return;
    self->destroyed = true;
    /* Closing the last descriptor of a deleted file frees its pages, which takes too long for the loop. */
    if (!self->done)
        pool_run(self->root.loop, discard_work, NULL, self);
}
