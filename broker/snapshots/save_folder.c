#include "broker/snapshots/save_folder.h"

#include "base/crypto.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/snapshots/manifest.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define WORK "work/"
#define LOCK_NAME "lock"
#define NEXT_MANIFEST_NAME "manifest.next"

static char *new_work_path(void)
{
    char name[33];
    random_hex(name, sizeof name);
    return xasprintf(WORK "%s", name);
}

static int open_folder(struct save_folder *self, struct error *err)
{
    self->fd = openat(self->key_fd, self->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->fd < 0 && errno == ENOENT)
        return error_set_code(err, ERR_NOT_FOUND, "no_save", "nothing is saved under that id");
    return self->fd < 0 ? error_errno(err, "open saved data") : 0;
}

/* Under the key's lock, a folder is never seen between being made and being held. */
static int hold_folder(struct save_folder *self, bool create, struct error *err)
{
    auto_fd int key_lock = storage_lock_key(self->key_fd, err);
    if (key_lock < 0)
        return -1;
    if (create && mkdirat(self->key_fd, self->path, 0700) < 0 && errno != EEXIST)
        return error_errno(err, "make a folder for saved data");
    if (open_folder(self, err) < 0)
        return -1;
    auto_fd int lock_fd = openat(self->fd, LOCK_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock_fd < 0 || flock(lock_fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? error_set_code(err, ERR_CONFLICT, "save_in_use", "a live sandbox or another process has this save")
                   : error_errno(err, "lock saved data");
    self->lock_fd = take_fd(&lock_fd);
    return 0;
}

int save_folder_open(struct save_folder *self, struct storage *storage, const char *key_id, const char *path,
                     enum save_access access, struct error *err)
{
    self->storage = storage;
    self->key_id = xstrdup(key_id);
    self->path = path ? xstrdup(path) : new_work_path();
    self->key_fd = storage_open_key(storage, key_id, access == SAVE_HOLD_OR_CREATE, err);
    if (self->key_fd < 0 && err->kind == ERR_NOT_FOUND)
        err->code = "no_save";
    if (self->key_fd >= 0 &&
        (access == SAVE_READ ? open_folder(self, err) : hold_folder(self, access == SAVE_HOLD_OR_CREATE, err)) == 0)
        return 0;
    save_folder_close(self);
    return -1;
}

/* Also takes a blob out of blobs/ if no other save has it. One that links it just then keeps it, by its own name. */
static void remove_file(const struct save_folder *self, const char *name)
{
    struct stat status;
    if (fstatat(self->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || unlinkat(self->fd, name, 0) < 0)
        return;
    int64_t freed = status.st_nlink == 1 && (is_blob_name(name) || strcmp(name, MANIFEST_NAME) == 0)
                        ? storage_cost(status.st_size)
                        : 0;
    auto_free char *shared = xasprintf("blobs/%s", name);
    if (fstatat(self->key_fd, shared, &status, 0) == 0 && status.st_nlink == 1 &&
        unlinkat(self->key_fd, shared, 0) == 0)
        freed += storage_cost(status.st_size);
    storage_count(self->storage, self->key_id, -freed);
}

static void remove_all_but(const struct save_folder *self, const json_t *keep)
{
    auto_strings struct strings names = { 0 };
    struct error ignored;
    if (list_names(self->fd, ".", &names, &ignored) < 0)
        return;
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], LOCK_NAME) != 0 && !json_object_get(keep, names.items[i]))
            remove_file(self, names.items[i]);
}

void save_folder_close(struct save_folder *self)
{
    if (self->lock_fd >= 0 && strncmp(self->path, WORK, strlen(WORK)) == 0) {
        remove_all_but(self, NULL);
        unlinkat(self->fd, LOCK_NAME, 0);
        fd_close(&self->lock_fd);
        unlinkat(self->key_fd, self->path, AT_REMOVEDIR);
    }
    /* A program being started has a copy of the descriptor for a moment, which would keep the lock. */
    if (self->lock_fd >= 0)
        flock(self->lock_fd, LOCK_UN);
    fd_close(&self->lock_fd);
    fd_close(&self->fd);
    fd_close(&self->key_fd);
    free(take_ptr(&self->key_id));
    free(take_ptr(&self->path));
}

json_t *save_folder_read_manifest(const struct save_folder *self, struct error *err)
{
    auto_fd int fd = openat(self->fd, MANIFEST_NAME, O_RDONLY | O_CLOEXEC);
    auto_buffer struct buffer text = { 0 };
    if (fd < 0 && errno == ENOENT)
        error_set_code(err, ERR_NOT_FOUND, "no_save", "no save was completed under that id");
    else if (fd < 0)
        error_errno(err, "open a save's manifest");
    if (fd < 0 || fd_read_all(fd, MANIFEST_MAX_BYTES, &text, err) < 0)
        return NULL;
    json_t *manifest = manifest_parse(buffer_text(&text), text.size, err);
    storage_note(self->storage, STORAGE_DAMAGE, !manifest);
    return manifest;
}

/* The blobs' names are durable before the manifest that needs them takes its own. */
static int replace_manifest(const struct save_folder *self, const struct buffer *text, bool is_first)
{
    auto_fd int fd = openat(self->fd, NEXT_MANIFEST_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool done = fd >= 0 && fd_write_all(fd, text->data, text->size) == 0 && fsync(fd) == 0 && fsync(self->fd) == 0 &&
                renameat(self->fd, NEXT_MANIFEST_NAME, self->fd, MANIFEST_NAME) == 0 && fsync(self->fd) == 0;
    return done && (!is_first || sync_folder(self->fd, "..") == 0) ? 0 : -1;
}

int save_folder_commit(const struct save_folder *self, const json_t *manifest, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (manifest_encode(manifest, &text, err) < 0)
        return -1;
    struct stat earlier;
    bool is_first = fstatat(self->fd, MANIFEST_NAME, &earlier, 0) < 0;
    int64_t growth = storage_cost((int64_t)text.size) - (is_first ? 0 : storage_cost(earlier.st_size));
    if (growth <= 0)
        storage_count(self->storage, self->key_id, growth);
    else if (storage_reserve(self->storage, self->key_id, self->fd, growth, err) < 0)
        return -1;
    if (replace_manifest(self, &text, is_first) < 0) {
        error_errno(err, "write the save's manifest");
        storage_count(self->storage, self->key_id, -growth);
        return -1;
    }
    storage_note(self->storage, STORAGE_WRITTEN_BYTES, (int64_t)text.size);
    return 0;
}

void save_folder_prune(const struct save_folder *self, json_t *keep)
{
    struct error err;
    json_auto_t *manifest = save_folder_read_manifest(self, &err);
    if (!manifest && err.kind != ERR_NOT_FOUND)
        return;
    manifest_add_blobs(manifest, keep);
    json_object_set_new(keep, MANIFEST_NAME, json_true());
    remove_all_but(self, keep);
}

static int rename_folder(struct save_folder *self, const char *path, struct error *err)
{
    if (renameat(self->key_fd, self->path, self->key_fd, path) < 0)
        return error_errno(err, "move saved data");
    free(self->path);
    self->path = xstrdup(path);
    return 0;
}

int save_folder_move(struct save_folder *self, const char *path, struct error *err)
{
    if (rename_folder(self, path, err) < 0)
        return -1;
    return sync_folder(self->fd, "..") < 0 ? error_errno(err, "move saved data") : 0;
}

int save_folder_retire(struct save_folder *self, struct error *err)
{
    if (strncmp(self->path, WORK, strlen(WORK)) == 0)
        return 0;
    auto_free char *parent = xmemdup(self->path, strcspn(self->path, "/")), *path = new_work_path();
    auto_fd int key_lock = storage_lock_key(self->key_fd, err);
    if (key_lock < 0 || rename_folder(self, path, err) < 0)
        return -1;
    fd_close(&key_lock);
    return sync_folder(self->key_fd, parent) < 0 ? error_errno(err, "remove saved data") : 0;
}
