#include "sandbox/files/capture.h"

#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"
#include "sandbox/files/attributes.h"
#include "sandbox/files/packer.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/unlock.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAX_NAMES_BYTES (64 << 20)
#define MAX_SHOWN_PATH_BYTES 400

struct capture {
    struct walk walk;
    struct tree_index *index;
    const struct tree_index *earlier;
    const struct tree_store *store;
    struct packer *packer;
    struct map first_paths; /* By inode, of files with several names. */
    bool with_access_time;
    int depth;
    size_t names_bytes;
    json_t *lost;
    size_t lost_count;
    bool failed;
    struct error *err;
};

static struct tree_entry *add(struct capture *self, enum tree_kind kind, const char *path, const char *text,
                              const struct stat *status)
{
    struct tree_entry *entry = tree_index_add(self->index, kind, path, text);
    self->names_bytes += strlen(path) + strlen(text);
    if (status) {
        entry->mode = status->st_mode & ALLPERMS;
        entry->modified = status->st_mtim;
        entry->size = kind == TREE_FILE ? status->st_size : 0;
    }
    return entry;
}

static int leave_out(struct capture *self, const char *path, const char *type, const char *reason)
{
    add(self, TREE_UNSAVED, path, "", NULL);
    if (++self->lost_count <= CAPTURE_MAX_LOST)
        json_array_append_new(self->lost,
                              json_pack("{so ss ss}", "name", json_bytes(path, strnlen(path, MAX_SHOWN_PATH_BYTES)),
                                        "type", type, "reason", reason));
    return 0;
}

/* What has gone since it was listed is simply not there. A fault of the host fails the whole capture. */
static int not_opened(struct capture *self, const char *path, const char *type)
{
    if (errno == ENOENT)
        return 0;
    if (errno == EACCES || errno == EPERM || errno == EWOULDBLOCK)
        return leave_out(self, path, type, "it could not be opened");
    return error_errno(self->err, "open %.400s", path);
}

static int capture_folder(struct capture *self, int parent_fd, const char *name, const char *path)
{
    auto_unlocked struct unlocked folder = UNLOCKED_NOTHING;
    if (unlocked_open(&folder, parent_fd, name, O_RDONLY | O_DIRECTORY, S_IRUSR | S_IXUSR) < 0)
        return self->depth > 0 ? not_opened(self, path, "folder") : error_errno(self->err, "open %s", path);
    if (self->depth == 0)
        self->with_access_time = stamp_needs_access_time(folder.fd);
    add(self, TREE_FOLDER, path, "", &folder.status);
    self->depth++;
    walk_tree(&self->walk, folder.fd, path);
    self->depth--;
    if (self->failed)
        return -1;
    if (self->walk.exhausted || self->names_bytes > MAX_NAMES_BYTES)
        return error_set(self->err, ERR_TOO_LARGE, "there are more than %d files and folders, or %d MiB of their names",
                         TREE_MAX_ENTRIES, MAX_NAMES_BYTES >> 20);
    errno = self->walk.error;
    return errno ? error_errno(self->err, "list %.400s", path) : 0;
}

/* Returns whether the file has been saved under another name. */
static bool add_hard_link(struct capture *self, const char *path, const struct stat *status)
{
    if (status->st_nlink < 2)
        return false;
    char inode[24];
    snprintf(inode, sizeof inode, "%" PRIx64, (uint64_t)status->st_ino);
    const char *first = map_get(&self->first_paths, inode);
    if (first)
        add(self, TREE_HARD_LINK, path, first, NULL);
    else
        map_put(&self->first_paths, inode, xstrdup(path));
    return first;
}

static int read_file(struct capture *self, const struct walk_entry *found)
{
    auto_unlocked struct unlocked file = UNLOCKED_NOTHING;
    if (unlocked_open(&file, found->folder_fd, found->name, O_RDONLY | O_NOATIME, S_IRUSR) < 0)
        return not_opened(self, found->path, "file");
    struct file_stamp stamp;
    struct stat status;
    if (stamp_take(&stamp, file.fd, self->with_access_time, &status) < 0)
        return error_errno(self->err, "read %.400s", found->path);
    if (add_hard_link(self, found->path, &status))
        return 0;
    status.st_mode &= ~file.lent;
    json_auto_t *attributes = attributes_read(file.fd, "", &(size_t){ 0 });
    auto_buffer struct buffer text = { 0 };
    if (attributes)
        json_append(&text, attributes, JSON_SORT_KEYS);
    add(self, TREE_FILE, found->path, buffer_text(&text), &status)->stamp = stamp;
    return packer_read_file(self->packer, file.fd, self->err);
}

static int capture_file(struct capture *self, const struct walk_entry *found)
{
    const struct tree_entry *earlier = tree_index_find(self->earlier, found->path);
    if (!earlier || !stamp_matches(&earlier->stamp, &found->status) || earlier->size != found->status.st_size)
        return refuse_mount_point(found->folder_fd, found->name) < 0 ? 0 : read_file(self, found);
    if (add_hard_link(self, found->path, &found->status))
        return 0;
    add(self, TREE_FILE, found->path, earlier->text, &found->status)->stamp = earlier->stamp;
    return packer_reuse_file(self->packer, earlier, self->err);
}

static int capture_symlink(struct capture *self, const struct walk_entry *found)
{
    char target[PATH_MAX] = "";
    if (readlinkat(found->folder_fd, found->name, target, sizeof target - 1) < 0)
        return errno == EINVAL ? 0 : not_opened(self, found->path, "link");
    add(self, TREE_SYMLINK, found->path, target, &found->status);
    return 0;
}

static int capture_entry(struct capture *self, const struct walk_entry *found)
{
    mode_t mode = found->status.st_mode;
    if (self->store->cancelled(self->store->arg))
        return error_set_code(self->err, ERR_GONE, "cancelled", "the save was cancelled");
    if (self->depth > FILES_MAX_DEPTH || strlen(found->path) >= PATH_MAX)
        return leave_out(self, found->path, S_ISDIR(mode) ? "folder" : "file",
                         "it lies more than 64 folders deep, or its path has more than 4,095 bytes");
    if (S_ISREG(mode))
        return capture_file(self, found);
    if (S_ISLNK(mode))
        return capture_symlink(self, found);
    if (refuse_mount_point(found->folder_fd, found->name) < 0)
        return 0;
    if (S_ISDIR(mode))
        return capture_folder(self, found->folder_fd, found->name, found->path);
    return leave_out(self, found->path,
                     S_ISFIFO(mode)   ? "FIFO"
                     : S_ISSOCK(mode) ? "socket"
                                      : "device",
                     "only files, folders and links are saved");
}

static enum walk_step visit(struct walk *walk, const struct walk_entry *found)
{
    struct capture *self = container_of(walk, struct capture, walk);
    self->failed = capture_entry(self, found) < 0;
    return self->failed || self->names_bytes > MAX_NAMES_BYTES ? WALK_STOP : WALK_SKIP_CHILDREN;
}

static int capture_tops(struct capture *self, const struct file_root *root, enum saved_folders folders)
{
    for (const struct tree_top *top = tree_tops; top->path; top++) {
        /* Only the sandbox's read-only root is on the way there. */
        if (top->folders & folders && capture_folder(self, root->fd, top->path + 1, top->path) < 0)
            return -1;
        map_free(&self->first_paths, free);
    }
    return packer_finish(self->packer, self->err);
}

int tree_capture(const struct file_root *root, enum saved_folders folders, const struct tree_index *earlier,
                 const struct tree_store *store, struct tree_index *out, json_t *lost, struct error *err)
{
    struct capture self = {
        .walk = { .max_depth = 1, .budget = TREE_MAX_ENTRIES - TREE_TOP_COUNT, .visit = visit },
        .index = out,
        .earlier = earlier,
        .store = store,
        .packer = packer_new(out, earlier, store, root),
        .lost = lost,
        .err = err,
    };
    int result = file_root_enter(root, err) < 0 ? -1 : capture_tops(&self, root, folders);
    file_root_leave();
    packer_destroy(&self.packer);
    map_free(&self.first_paths, free);
    if (self.lost_count > CAPTURE_MAX_LOST)
        json_array_append_new(lost, json_pack("{so ss ss}", "name",
                                              json_textf("%zu more paths", self.lost_count - CAPTURE_MAX_LOST), "type",
                                              "file", "reason", "they are too many to name"));
    return result;
}
