#include "broker/snapshots/sweep.h"

#include "base/crypto.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/snapshots/manifest.h"
#include "broker/snapshots/save_folder.h"
#include "sandbox/storage/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

struct sweep {
    struct storage *storage;
    const atomic_bool *stop;
    const char *key_id;
    int key_fd;
    double bytes;
    struct error err;
};

static bool has_manifest(int folder_fd, const char *path)
{
    auto_free char *manifest = xasprintf("%s/" MANIFEST_NAME, path);
    return faccessat(folder_fd, manifest, F_OK, 0) == 0 || errno != ENOENT;
}

/* Holding it shows that its maker has gone. */
static int remove_if_abandoned(struct sweep *self, const char *path)
{
    bool is_work = strncmp(path, "work/", strlen("work/")) == 0;
    auto_save_folder struct save_folder folder = SAVE_FOLDER_CLOSED;
    if (!is_work && has_manifest(self->key_fd, path))
        return 0;
    if (save_folder_open(&folder, self->storage, self->key_id, path, SAVE_HOLD, &self->err) < 0)
        return 0;
    return has_manifest(folder.fd, ".") ? 0 : save_folder_retire(&folder, &self->err);
}

static int remove_if_unused(struct sweep *self, const char *path)
{
    struct stat status;
    if (fstatat(self->key_fd, path, &status, 0) == 0 && status.st_nlink == 1)
        unlinkat(self->key_fd, path, 0);
    return 0;
}

static int for_each(struct sweep *self, const char *folder, int (*visit)(struct sweep *self, const char *path))
{
    auto_strings struct strings names = { 0 };
    if (list_names(self->key_fd, folder, &names, &self->err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        auto_free char *path = xasprintf("%s/%s", folder, names.items[i]);
        if (*self->stop || visit(self, path) < 0)
            return -1;
    }
    return 0;
}

/* Each name of a blob counts for its share. An unfinished one is still counted by its writer. */
static int count_file(struct sweep *self, const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    struct stat status;
    if ((is_blob_name(name) || strcmp(name, MANIFEST_NAME) == 0) && fstatat(self->key_fd, path, &status, 0) == 0 &&
        status.st_nlink > 0)
        self->bytes += (double)storage_cost(status.st_size) / (double)status.st_nlink;
    return 0;
}

static int count_folder(struct sweep *self, const char *path)
{
    return for_each(self, path, count_file);
}

static int sweep_key(struct sweep *self)
{
    if (for_each(self, "work", remove_if_abandoned) < 0 || for_each(self, "sandboxes", remove_if_abandoned) < 0 ||
        for_each(self, "blobs", remove_if_unused) < 0)
        return -1;
    int64_t before = storage_begin_recount(self->storage, self->key_id);
    if (count_folder(self, "blobs") < 0 || for_each(self, "sandboxes", count_folder) < 0 ||
        for_each(self, "snapshots", count_folder) < 0 || for_each(self, "work", count_folder) < 0)
        return -1;
    storage_end_recount(self->storage, self->key_id, before, (int64_t)(self->bytes + 0.5));
    return 0;
}

void sweep_storage(struct storage *storage, const atomic_bool *stop)
{
    auto_strings struct strings keys = { 0 };
    struct error err;
    if (list_names(AT_FDCWD, storage_root(storage), &keys, &err) < 0)
        log_warning("sweep_failed", "error", err.message);
    for (size_t i = 0; i < keys.count && !*stop; i++) {
        if (strncmp(keys.items[i], REMOVED_KEY_PREFIX, strlen(REMOVED_KEY_PREFIX)) == 0) {
            auto_free char *path = xasprintf("%s/%s", storage_root(storage), keys.items[i]);
            walk_remove(AT_FDCWD, path);
            continue;
        }
        auto_fd int key_fd = storage_open_key(storage, keys.items[i], false, &err);
        struct sweep sweep = { .storage = storage, .stop = stop, .key_id = keys.items[i], .key_fd = key_fd };
        if (key_fd >= 0 && sweep_key(&sweep) < 0 && !*stop)
            log_warning("sweep_failed", "key_id", sweep.key_id, "error", sweep.err.message);
    }
}

int sweep_away_key(struct storage *storage, const char *key_id, struct error *err)
{
    char random[17];
    random_hex(random, sizeof random);
    auto_free char *path = xasprintf("%s/%s", storage_root(storage), key_id);
    auto_free char *removed = xasprintf("%s/" REMOVED_KEY_PREFIX "%s", storage_root(storage), random);
    if (rename(path, removed) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "remove the saved data of %s", key_id);
    walk_remove(AT_FDCWD, removed);
    return 0;
}
