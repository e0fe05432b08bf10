#include "broker/snapshots/blobs.h"

#include "base/encoding.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/snapshots/manifest.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define PIECE_BYTES (256 << 10)
#define WRITEBACK_BYTES (8 << 20)
#define SEAL_S 946684800 /* The start of 2000. Backup tools warn about earlier dates. */

static const struct timespec seal[] = { { .tv_nsec = UTIME_OMIT }, { .tv_sec = SEAL_S } };

static EVP_MD_CTX *hash_new(void)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL))
        abort();
    return hash;
}

static void hash_end(EVP_MD_CTX *hash, char name[SHA256_HEX_SIZE])
{
    unsigned char digest[SHA256_HEX_SIZE / 2];
    if (!EVP_DigestFinal_ex(hash, digest, NULL))
        abort();
    EVP_MD_CTX_free(hash);
    auto_buffer struct buffer hex = { 0 };
    hex_encode(&hex, digest, sizeof digest);
    memcpy(name, hex.data, SHA256_HEX_SIZE);
}

static char *shared_path(const char *name)
{
    return xasprintf("blobs/%s", name);
}

static void make_temporary_name(char name[40])
{
    memcpy(name, "new-", sizeof "new-");
    random_hex(name + strlen(name), 33);
}

static int report_damage(const struct save_folder *folder, const char *name, const char *fault, struct error *err)
{
    log_error("saved_data_damaged", "key_id", folder->key_id, "folder", folder->path, "blob", name, "fault", fault);
    storage_note(folder->storage, STORAGE_DAMAGE, 1);
    return error_damaged(err, "the blob %.12s %s", name, fault);
}

static int open_blob(const struct save_folder *folder, const char *name, struct stat *status, struct error *err)
{
    auto_fd int fd = openat(folder->fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return report_damage(folder, name, "is missing", err);
    return fd < 0 || fstat(fd, status) < 0 ? error_errno(err, "open saved data") : take_fd(&fd);
}

/* Mends or breaks the seal, by what it finds. */
static int hash_blob(const struct save_folder *folder, int fd, const char *name, int64_t size, blob_piece_fn *take,
                     void *arg, struct error *err)
{
    auto_free char *piece = xrealloc(NULL, PIECE_BYTES);
    EVP_MD_CTX *hash = hash_new();
    int result = 0;
    for (int64_t done = 0, count = 1; result == 0 && count > 0 && done < size; done += count) {
        count = pread(fd, piece, size - done < PIECE_BYTES ? (size_t)(size - done) : PIECE_BYTES, done);
        if (count < 0 || !EVP_DigestUpdate(hash, piece, (size_t)count))
            result = error_errno(err, "read saved data");
        else if (take)
            result = take(arg, piece, (size_t)count, err);
    }
    char found[SHA256_HEX_SIZE];
    hash_end(hash, found);
    if (result < 0 || strcmp(found, name) == 0)
        return result;
    futimens(fd, NULL);
    return report_damage(folder, name, "does not match its hash", err);
}

static int check_seal(const struct save_folder *folder, int fd, const struct stat *status, const char *name,
                      struct error *err)
{
    if (status->st_mtime == SEAL_S)
        return 0;
    if (hash_blob(folder, fd, name, status->st_size, NULL, NULL, err) < 0)
        return -1;
    futimens(fd, seal);
    return 0;
}

int blob_read(const struct save_folder *folder, const char *name, int64_t size, blob_piece_fn *take, void *arg,
              struct error *err)
{
    struct stat status = { 0 };
    auto_fd int fd = open_blob(folder, name, &status, err);
    if (fd >= 0 && status.st_size != size)
        return report_damage(folder, name, "has the wrong size", err);
    return fd < 0 || hash_blob(folder, fd, name, size, take, arg, err) < 0 ? -1 : take_fd(&fd);
}

static int append_piece(void *out, const char *data, size_t size, struct error *err)
{
    (void)err;
    buffer_append(out, data, size);
    return 0;
}

int blob_load(const struct save_folder *folder, const char *name, int64_t size, struct buffer *out, struct error *err)
{
    if (out->size > 0)
        buffer_resize(out, 0);
    return blob_read(folder, name, size, append_piece, out, err);
}

int blob_open_sealed(const struct save_folder *folder, const char *name, struct error *err)
{
    if (!is_blob_name(name))
        return error_damaged(err, "it names a blob wrongly");
    struct stat status = { 0 };
    auto_fd int fd = open_blob(folder, name, &status, err);
    if (fd < 0 ||
        (status.st_size <= BLOB_ALWAYS_HASHED_BYTES ? hash_blob(folder, fd, name, status.st_size, NULL, NULL, err)
                                                    : check_seal(folder, fd, &status, name, err)) < 0)
        return -1;
    auto_free char *path = xasprintf("%s/%s", folder->path, name);
    return storage_open_sealed(folder->storage, folder->key_id, path, err);
}

int blobs_check(const struct save_folder *folder, json_t *sizes, struct error *err)
{
    const char *name;
    json_t *size;
    json_object_foreach (sizes, name, size) {
        struct stat status = { 0 };
        auto_fd int fd = open_blob(folder, name, &status, err);
        if (fd >= 0 && status.st_size != json_integer_value(size))
            return report_damage(folder, name, "has the wrong size", err);
        if (fd < 0 || check_seal(folder, fd, &status, name, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_sound(const struct save_folder *folder, const char *file, const char *name, int64_t size)
{
    struct stat status;
    struct error ignored;
    auto_fd int fd = openat(folder->fd, file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_size == size &&
           check_seal(folder, fd, &status, name, &ignored) == 0;
}

/* The link is made first and examined afterwards, so that nothing can take the blob away in between. */
static bool link_blob(const struct save_folder *folder, int from_fd, const char *from, const char *name, int64_t size)
{
    char temporary[40];
    make_temporary_name(temporary);
    if (linkat(from_fd, from, folder->fd, temporary, 0) < 0)
        return false;
    bool linked = is_sound(folder, temporary, name, size) && renameat(folder->fd, temporary, folder->fd, name) == 0;
    unlinkat(folder->fd, temporary, 0);
    return linked;
}

bool blob_find(const struct save_folder *folder, const char *name, int64_t size)
{
    if (!is_blob_name(name))
        return false;
    auto_free char *shared = shared_path(name);
    return is_sound(folder, name, name, size) || link_blob(folder, folder->key_fd, shared, name, size);
}

void blob_abandon(struct blob_writer *self)
{
    if (self->fd < 0)
        return;
    unlinkat(self->folder->fd, self->temporary_name, 0);
    fd_close(&self->fd);
    EVP_MD_CTX_free(take_ptr(&self->hash));
    storage_count(self->folder->storage, self->folder->key_id, -storage_cost(self->size));
}

static int fail_writer(struct blob_writer *self, struct error *err)
{
    error_errno(err, "write saved data");
    storage_note(self->folder->storage, STORAGE_REFUSALS, 1);
    blob_abandon(self);
    return -1;
}

int blob_begin(struct blob_writer *self, const struct save_folder *folder, int64_t size, struct error *err)
{
    blob_abandon(self);
    if (storage_reserve(folder->storage, folder->key_id, folder->fd, storage_cost(size), err) < 0)
        return -1;
    *self = (struct blob_writer){ .folder = folder, .size = size };
    make_temporary_name(self->temporary_name);
    self->fd = openat(folder->fd, self->temporary_name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    if (self->fd < 0) {
        storage_count(folder->storage, folder->key_id, -storage_cost(size));
        return fail_writer(self, err);
    }
    self->hash = hash_new();
    return 0;
}

int blob_write(struct blob_writer *self, const void *data, size_t size, struct error *err)
{
    errno = EFBIG;
    if (size > (uint64_t)(self->size - self->written) || fd_write_all(self->fd, data, size) < 0 ||
        !EVP_DigestUpdate(self->hash, data, size))
        return fail_writer(self, err);
    int64_t before = self->written;
    self->written += (int64_t)size;
    /* The disk works while the rest arrives, which also keeps the last fsync, and others' behind it, short. */
    if (before / WRITEBACK_BYTES != self->written / WRITEBACK_BYTES)
        sync_file_range(self->fd, 0, self->written, SYNC_FILE_RANGE_WRITE);
    return 0;
}

/* It takes the place of one in blobs/ that could not be used: damaged, or at the limit of links. */
static int publish(struct blob_writer *self, const char *name, struct error *err)
{
    const struct save_folder *folder = self->folder;
    if (futimens(self->fd, seal) < 0 || fsync(self->fd) < 0 ||
        renameat(folder->fd, self->temporary_name, folder->fd, name) < 0)
        return fail_writer(self, err);
    fd_close(&self->fd);
    EVP_MD_CTX_free(take_ptr(&self->hash));
    storage_note(folder->storage, STORAGE_WRITTEN_BYTES, self->size);
    auto_free char *shared = shared_path(name);
    unlinkat(folder->key_fd, shared, 0);
    if (linkat(folder->fd, name, folder->key_fd, shared, 0) < 0 && errno != EEXIST)
        log_debug("blob_not_shared", "reason", strerror(errno));
    return 0;
}

int blob_end(struct blob_writer *self, char name[SHA256_HEX_SIZE], struct error *err)
{
    errno = ENODATA;
    if (self->written != self->size)
        return fail_writer(self, err);
    hash_end(take_ptr(&self->hash), name);
    if (!blob_find(self->folder, name, self->size))
        return publish(self, name, err);
    blob_abandon(self);
    return 0;
}

/* The source may have changed since it was read, so the clone counts only if it has the bytes that were hashed. */
static bool clone_into(int fd, const char *data, size_t size, int source_fd, int64_t source_offset)
{
    struct file_clone_range range = { source_fd, (uint64_t)source_offset, size, 0 };
    if (source_fd < 0 || ioctl(fd, FICLONERANGE, &range) < 0)
        return false;
    auto_free char *cloned = xrealloc(NULL, size);
    return pread(fd, cloned, size, 0) == (ssize_t)size && memcmp(cloned, data, size) == 0;
}

int blob_put(const struct save_folder *folder, const char *data, size_t size, int source_fd, int64_t source_offset,
             char name[SHA256_HEX_SIZE], struct error *err)
{
    sha256_hex(name, data, size);
    if (blob_find(folder, name, (int64_t)size))
        return 0;
    auto_blob_writer struct blob_writer writer = BLOB_WRITER_IDLE;
    if (blob_begin(&writer, folder, (int64_t)size, err) < 0)
        return -1;
    if (!clone_into(writer.fd, data, size, source_fd, source_offset) && fd_write_all(writer.fd, data, size) < 0)
        return fail_writer(&writer, err);
    return publish(&writer, name, err);
}

static int write_piece(void *writer, const char *data, size_t size, struct error *err)
{
    return blob_write(writer, data, size, err);
}

static int copy_blob(const struct save_folder *from, const struct save_folder *to, const char *name, int64_t size,
                     struct error *err)
{
    auto_blob_writer struct blob_writer writer = BLOB_WRITER_IDLE;
    auto_fd int fd =
        blob_begin(&writer, to, size, err) < 0 ? -1 : blob_read(from, name, size, write_piece, &writer, err);
    return fd < 0 ? -1 : publish(&writer, name, err);
}

int blobs_share(const struct save_folder *from, const struct save_folder *to, json_t *sizes, struct error *err)
{
    if (blobs_check(from, sizes, err) < 0)
        return -1;
    const char *name;
    json_t *value;
    json_object_foreach (sizes, name, value) {
        int64_t size = json_integer_value(value);
        if (linkat(from->fd, name, to->fd, name, 0) < 0 && !blob_find(to, name, size) &&
            copy_blob(from, to, name, size, err) < 0)
            return -1;
    }
    return 0;
}
