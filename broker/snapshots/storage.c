#include "broker/snapshots/storage.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "sandbox/client/view.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <uv.h>

#define BLOCK_BYTES 4096
/* Saves leave a fiftieth of the disk, and at most this, to the database and the audit log. */
#define MOST_SPARE_BYTES ((int64_t)256 << 20)

struct account {
    int64_t bytes;
    bool closed;
};

struct storage {
    char *root;
    struct storage_limits limits;
    _Atomic int64_t figures[STORAGE_FIGURE_COUNT];
    uv_mutex_t accounts_mutex, view_mutex;
    struct map accounts;
    int view_fd;
};

struct storage *storage_new(const char *state_folder)
{
    struct storage *self = xnew(struct storage);
    self->root = xasprintf("%s/saved", state_folder);
    self->view_fd = -1;
    if (uv_mutex_init(&self->accounts_mutex) < 0 || uv_mutex_init(&self->view_mutex) < 0)
        abort();
    return self;
}

void storage_free(struct storage *self)
{
    uv_mutex_destroy(&self->accounts_mutex);
    uv_mutex_destroy(&self->view_mutex);
    map_free(&self->accounts, free);
    fd_close(&self->view_fd);
    free(self->root);
    free(self);
}

const char *storage_root(const struct storage *self)
{
    return self->root;
}

struct storage_limits *storage_limits(struct storage *self)
{
    return &self->limits;
}

void storage_note(struct storage *self, enum storage_figure figure, int64_t amount)
{
    self->figures[figure] += amount;
}

int64_t storage_figure(struct storage *self, enum storage_figure figure)
{
    int64_t value = self->figures[figure];
    return value > 0 ? value : 0;
}

static struct account *lock_account(struct storage *self, const char *key_id)
{
    uv_mutex_lock(&self->accounts_mutex);
    if (!map_get(&self->accounts, key_id))
        map_put(&self->accounts, key_id, xnew(struct account));
    return map_get(&self->accounts, key_id);
}

static void unlock_account(struct storage *self, struct account *account, int64_t added_bytes)
{
    if (!account->closed) {
        account->bytes += added_bytes;
        storage_note(self, STORAGE_BYTES, added_bytes);
    }
    uv_mutex_unlock(&self->accounts_mutex);
}

static int check_open(const struct account *account, struct error *err)
{
    return account->closed ? error_set(err, ERR_UNAUTHENTICATED, "this key has been revoked") : 0;
}

void storage_close_key(struct storage *self, const char *key_id)
{
    struct account *account = lock_account(self, key_id);
    storage_note(self, STORAGE_BYTES, -account->bytes);
    *account = (struct account){ .closed = true };
    unlock_account(self, account, 0);
}

int sync_folder(int folder_fd, const char *path)
{
    auto_fd int fd = openat(folder_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -1 : fsync(fd);
}

static int make_key_parts(int key_fd)
{
    static const char *const parts[] = { "blobs", "sandboxes", "snapshots", "work" };
    bool made = false;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (mkdirat(key_fd, parts[i], 0700) == 0)
            made = true;
        else if (errno != EEXIST)
            return -1;
    }
    return made && (fsync(key_fd) < 0 || sync_folder(key_fd, "..") < 0 || sync_folder(key_fd, "../..") < 0) ? -1 : 0;
}

int storage_open_key(struct storage *self, const char *key_id, bool create, struct error *err)
{
    struct account *account = lock_account(self, key_id);
    int result = check_open(account, err);
    unlock_account(self, account, 0);
    auto_free char *path = xasprintf("%s/%s", self->root, key_id);
    if (result < 0 || (create && make_folders(path, 0700, err) < 0))
        return -1;
    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND, "this key has saved nothing");
    return fd < 0 || (create && make_key_parts(fd) < 0) ? error_errno(err, "open the folder of saved data")
                                                        : take_fd(&fd);
}

int storage_lock_key(int key_fd, struct error *err)
{
    auto_fd int fd = openat(key_fd, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0 ? error_errno(err, "lock the folder of saved data")
                                                                : take_fd(&fd);
}

int storage_open_sealed(struct storage *self, const char *key_id, const char *path, struct error *err)
{
    uv_mutex_lock(&self->view_mutex);
    if (self->view_fd < 0)
        self->view_fd = view_open(self->root, err);
    int view_fd = self->view_fd;
    uv_mutex_unlock(&self->view_mutex);
    if (view_fd < 0)
        return -1;
    auto_free char *below = xasprintf("%s/%s", key_id, path);
    int fd = openat(view_fd, below, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "open saved data") : fd;
}

int64_t storage_cost(int64_t size)
{
    return size > INT64_MAX / 4 ? INT64_MAX / 4
                                : (size / BLOCK_BYTES + (size % BLOCK_BYTES > 0 || size == 0)) * BLOCK_BYTES;
}

static int check_quotas(struct storage *self, const struct account *account, int64_t bytes, struct error *err)
{
    if (self->limits.key_bytes > 0 && account->bytes + bytes > self->limits.key_bytes)
        return error_set_code(err, ERR_FORBIDDEN, "quota_exceeded",
                              "this key may keep %" PRId64 " MiB of saved data (the setting snapshots.key_disk_mb): "
                              "delete snapshots or sandboxes",
                              self->limits.key_bytes >> 20);
    if (self->limits.total_bytes > 0 && self->figures[STORAGE_BYTES] + bytes > self->limits.total_bytes)
        return error_set(err, ERR_NO_SPACE,
                         "the broker has no room for more saved data (the setting snapshots.disk_mb)");
    return check_open(account, err);
}

static bool has_room(int fd, int64_t bytes)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) < 0 || disk.f_blocks == 0)
        return true;
    int64_t spare = (int64_t)(disk.f_blocks / 50 * disk.f_frsize);
    return (uint64_t)(bytes + (spare < MOST_SPARE_BYTES ? spare : MOST_SPARE_BYTES)) / disk.f_frsize <= disk.f_bavail;
}

int storage_reserve(struct storage *self, const char *key_id, int fd, int64_t bytes, struct error *err)
{
    bool fits = has_room(fd, bytes);
    struct account *account = lock_account(self, key_id);
    int result = check_quotas(self, account, bytes, err);
    if (result == 0 && !fits)
        result = error_set(err, ERR_NO_SPACE, "the broker's disk for saved data is full");
    unlock_account(self, account, result == 0 ? bytes : 0);
    storage_note(self, STORAGE_REFUSALS, result < 0);
    return result;
}

void storage_count(struct storage *self, const char *key_id, int64_t bytes)
{
    unlock_account(self, lock_account(self, key_id), bytes);
}

int64_t storage_begin_recount(struct storage *self, const char *key_id)
{
    struct account *account = lock_account(self, key_id);
    int64_t bytes = account->bytes;
    unlock_account(self, account, 0);
    return bytes;
}

void storage_end_recount(struct storage *self, const char *key_id, int64_t counted_before, int64_t found)
{
    /* What came or went meanwhile may have been found too, which the next recount mends. */
    struct account *account = lock_account(self, key_id);
    int64_t change = found - counted_before;
    unlock_account(self, account, account->bytes + change < 0 ? -account->bytes : change);
}

int list_names(int folder_fd, const char *path, struct strings *names, struct error *err)
{
    auto_fd int fd = openat(folder_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (folder) {
        take_fd(&fd);
        for (const struct dirent *entry; (errno = 0, entry = readdir(folder));)
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                strings_add(names, entry->d_name);
    }
    int result = errno == 0 || errno == ENOENT ? 0 : error_errno(err, "list saved data");
    if (folder)
        closedir(folder);
    return result;
}
