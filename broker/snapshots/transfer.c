#include "broker/snapshots/transfer.h"

#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/snapshots/blobs.h"
#include "broker/snapshots/manifest.h"
#include "broker/snapshots/snapshot_folders.h"
#include "broker/snapshots/tar.h"

#include <sys/socket.h>

#define PIECE_BYTES (256 << 10)

/* libarchive blocks, so it runs on a thread at one end of a socket pair, and the loop has the other end. */
struct transfer {
    struct snapshots *snapshots;
    const struct transfer_events *events;
    void *arg;
    char *key_id, *name;
    int fd;
    struct watch *watch;
    struct buffer pending;
    bool input_ended, stream_ended, thread_ended;

    /* The thread's, while it runs. */
    int thread_fd;
    struct save_folder folder;
    json_t *manifest, *result;
    int64_t size;
    bool failed;
    struct error err;
};

static void end_if_over(struct transfer *self)
{
    if (!self->stream_ended || !self->thread_ended)
        return;
    snapshots_end_transfer(self->snapshots, self->key_id);
    self->events->done(self->arg, self->result, self->failed ? &self->err : NULL);
    watch_destroy(&self->watch);
    fd_close(&self->fd);
    fd_close(&self->thread_fd);
    save_folder_close(&self->folder);
    buffer_free(&self->pending);
    json_decref(self->manifest);
    json_decref(self->result);
    snapshots_unref(&self->snapshots);
    free(self->key_id);
    free(self->name);
    free(self);
}

static void on_thread_ended(void *arg)
{
    struct transfer *self = arg;
    self->thread_ended = true;
    self->stream_ended |= self->failed || !self->events->bytes;
    end_if_over(self);
}

static struct transfer *transfer_new(struct snapshots *snapshots, const char *key_id, const char *name, watch_fn *ready,
                                     struct error *err)
{
    int pair[2];
    if (snapshots_begin_transfer(snapshots, key_id, err) < 0)
        return NULL;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        error_errno(err, "make a socket pair");
        snapshots_end_transfer(snapshots, key_id);
        return NULL;
    }
    struct transfer *self = xnew(struct transfer);
    *self = (struct transfer){ .snapshots = snapshots_ref(snapshots),
                               .key_id = xstrdup(key_id),
                               .name = xstrdup(name),
                               .fd = pair[0],
                               .watch = watch_new(snapshots_loop(snapshots), pair[0], ready, self),
                               .thread_fd = pair[1],
                               .folder = SAVE_FOLDER_CLOSED };
    return self;
}

void transfer_cancel(struct transfer *self)
{
    shutdown(self->fd, SHUT_RDWR);
    watch_set(self->watch, self->events->bytes ? UV_READABLE : 0);
}

static void on_readable(void *arg, int events)
{
    (void)events;
    struct transfer *self = arg;
    char *piece = buffer_reserve(&self->pending, PIECE_BYTES);
    ssize_t count = read(self->fd, piece, PIECE_BYTES);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0 || !self->events->bytes(self->arg, piece, (size_t)count))
        watch_set(self->watch, 0);
    self->stream_ended = count <= 0;
    end_if_over(self);
}

void transfer_resume(struct transfer *self)
{
    if (!self->stream_ended)
        watch_set(self->watch, UV_READABLE);
}

static void write_tar(void *arg)
{
    struct transfer *self = arg;
    self->failed = tar_write(&self->folder, self->manifest, self->thread_fd, &self->err) < 0;
    shutdown(self->thread_fd, SHUT_RDWR);
}

static void find_snapshot(void *arg)
{
    struct transfer *self = arg;
    json_auto_t *sizes = json_object();
    self->manifest =
        snapshot_open(&self->folder, snapshots_storage(self->snapshots), self->key_id, self->name, &self->err);
    manifest_add_blobs(self->manifest, sizes);
    self->failed = !self->manifest || blobs_check(&self->folder, sizes, &self->err) < 0 ||
                   (self->size = tar_size(self->manifest, &self->err)) < 0;
}

static void on_found(void *arg)
{
    struct transfer *self = arg;
    if (self->failed) {
        on_thread_ended(self);
        return;
    }
    json_auto_t *description = snapshot_describe(&self->folder, self->manifest);
    self->events->began(self->arg, description, self->size);
    transfer_resume(self);
    lanes_run(snapshots_lanes(self->snapshots), LANE_TRANSFERS, write_tar, on_thread_ended, self);
}

struct transfer *transfer_export(struct snapshots *snapshots, const char *key_id, const char *which,
                                 const struct transfer_events *events, void *arg, struct error *err)
{
    struct transfer *self = transfer_new(snapshots, key_id, which, on_readable, err);
    if (!self)
        return NULL;
    self->events = events;
    self->arg = arg;
    lanes_run(snapshots_lanes(snapshots), LANE_TRANSFERS, find_snapshot, on_found, self);
    return self;
}

static void on_writable(void *arg, int events)
{
    (void)events;
    struct transfer *self = arg;
    ssize_t count = send(self->fd, self->pending.data, self->pending.size, MSG_NOSIGNAL);
    if (count > 0)
        buffer_consume(&self->pending, (size_t)count);
    if (count < 0 ? errno == EAGAIN || errno == EINTR : self->pending.size > 0)
        return;
    watch_set(self->watch, 0);
    if (self->input_ended)
        shutdown(self->fd, SHUT_WR);
    else if (count >= 0)
        self->events->wants_more(self->arg);
}

bool transfer_write(struct transfer *self, const char *data, size_t size)
{
    buffer_append(&self->pending, data, size);
    watch_set(self->watch, UV_WRITABLE);
    return self->pending.size < PIECE_BYTES;
}

void transfer_finish(struct transfer *self)
{
    self->input_ended = true;
    watch_set(self->watch, UV_WRITABLE);
}

/* A tar ends with padding, which its sender must be let to finish. */
static int skip_padding(int fd, struct error *err)
{
    auto_buffer struct buffer rest = { 0 };
    return fd_read_all(fd, PIECE_BYTES, &rest, err) < 0 ? error_wrap(err, "what follows the tar's end") : 0;
}

static void read_tar(void *arg)
{
    struct transfer *self = arg;
    auto_save_folder struct save_folder folder = SAVE_FOLDER_CLOSED;
    self->failed = save_folder_open(&folder, snapshots_storage(self->snapshots), self->key_id, NULL,
                                    SAVE_HOLD_OR_CREATE, &self->err) < 0 ||
                   snapshot_check_room(&folder, self->name, &self->err) < 0 ||
                   !(self->manifest = tar_read(&folder, self->thread_fd, &self->err)) ||
                   skip_padding(self->thread_fd, &self->err) < 0 ||
                   !(self->result = snapshot_publish(&folder, self->manifest, self->name, &self->err));
}

struct transfer *transfer_import(struct snapshots *snapshots, const char *key_id, const char *name,
                                 const struct transfer_events *events, void *arg, struct error *err)
{
    struct transfer *self = transfer_new(snapshots, key_id, name, on_writable, err);
    if (!self)
        return NULL;
    self->events = events;
    self->arg = arg;
    watch_set(self->watch, UV_WRITABLE);
    snapshots_keep_swept(snapshots);
    lanes_run(snapshots_lanes(snapshots), LANE_TRANSFERS, read_tar, on_thread_ended, self);
    return self;
}
