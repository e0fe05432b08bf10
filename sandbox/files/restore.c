#include "sandbox/files/restore.h"

#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"
#include "sandbox/files/attributes.h"
#include "sandbox/files/remove.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/unlock.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

/* There are three passes. The first clears away what differs, so that its room is free. The second makes what is
 * missing. The third gives folders their modes and times, which the second would be hindered by, or would change. */

enum finding { MISSING, EMPTIED, EQUAL };

struct loaded_blob {
    const struct tree_blob *blob;
    struct buffer content;
    int fd;
};

struct restore {
    struct walk walk;
    const struct file_root *root;
    struct tree_index *wanted;
    const struct tree_index *present;
    const struct tree_store *store;
    enum finding *findings; /* One for each wanted entry. */
    struct map owners;      /* By inode: the wanted entry that a file with several names stands for. */
    struct loaded_blob shared, own;
    int64_t load_budget;
    bool with_access_time;
    bool failed;
    struct error *err;
};

static enum finding *finding_of(const struct restore *self, const struct tree_entry *entry)
{
    return &self->findings[entry - self->wanted->entries];
}

static const struct loaded_blob *load(struct restore *self, const struct tree_entry *entry,
                                      const struct tree_piece *piece)
{
    struct loaded_blob *loaded = entry->size >= TREE_LARGE_FILE_BYTES ? &self->own : &self->shared;
    const struct tree_blob *blob = &self->wanted->blobs[piece->blob];
    if (loaded->blob == blob)
        return loaded;
    /* A forged index could have a large blob read again for each byte. */
    if ((self->load_budget -= (int64_t)blob->size) < 0) {
        error_set_code(self->err, ERR_CONFLICT, "snapshot_damaged", "the saved files are not in the order of a save");
        return NULL;
    }
    fd_close(&loaded->fd);
    file_root_leave();
    loaded->fd = self->store->get(self->store->arg, blob, &loaded->content, self->err);
    loaded->blob = blob;
    return file_root_enter(self->root, self->err) < 0 || loaded->fd < 0 ? NULL : loaded;
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static int set_mode_and_time(int fd, const struct tree_entry *entry)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || ((status.st_mode & ALLPERMS) != entry->mode && fchmod(fd, entry->mode) < 0))
        return -1;
    return same_time(status.st_mtim, entry->modified)
               ? 0
               : futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, entry->modified });
}

static bool is_known_equal(const struct restore *self, const struct tree_entry *entry, const struct tree_entry *known)
{
    if (known->size != entry->size || known->mode != entry->mode || !same_time(known->modified, entry->modified) ||
        known->piece_count != entry->piece_count || strcmp(known->text, entry->text) != 0)
        return false;
    for (size_t i = 0; i < entry->piece_count; i++) {
        const struct tree_piece *a = &entry->pieces[i], *b = &known->pieces[i];
        if (a->offset != b->offset || a->size != b->size || a->blob_offset != b->blob_offset ||
            strcmp(self->wanted->blobs[a->blob].name, self->present->blobs[b->blob].name) != 0)
            return false;
    }
    return true;
}

static bool is_hole(int fd, int64_t start, int64_t end)
{
    int64_t data = start < end ? lseek(fd, start, SEEK_DATA) : end;
    return data < 0 ? errno == ENXIO : data >= end;
}

/* 1, 0 or -1. */
static int has_content(struct restore *self, int fd, const struct tree_entry *entry)
{
    auto_buffer struct buffer found = { 0 };
    int64_t covered = 0;
    for (size_t i = 0; i < entry->piece_count; i++) {
        const struct tree_piece *piece = &entry->pieces[i];
        const struct loaded_blob *loaded = load(self, entry, piece);
        if (!loaded)
            return -1;
        char *data = buffer_reserve(&found, piece->size);
        if (!is_hole(fd, covered, piece->offset) || pread(fd, data, piece->size, piece->offset) != piece->size ||
            memcmp(data, buffer_text(&loaded->content) + piece->blob_offset, piece->size) != 0)
            return 0;
        covered = piece->offset + piece->size;
    }
    return is_hole(fd, covered, entry->size);
}

static bool has_attributes(int fd, const struct tree_entry *entry)
{
    json_auto_t *found = attributes_read(fd, "", &(size_t){ 0 });
    json_auto_t *wanted = json_loads(entry->text, JSON_ALLOW_NUL, NULL);
    return found == wanted || json_equal(found, wanted);
}

/* Sets the finding, which stays MISSING if the file must make way for a new one. */
static int examine_file(struct restore *self, struct tree_entry *entry, const struct walk_entry *found)
{
    const struct tree_entry *known = tree_index_find(self->present, found->path);
    if (known && stamp_matches(&known->stamp, &found->status) && is_known_equal(self, entry, known)) {
        entry->stamp = known->stamp;
        *finding_of(self, entry) = EQUAL;
        return 0;
    }
    auto_unlocked struct unlocked file = UNLOCKED_NOTHING, emptied = UNLOCKED_NOTHING;
    if (unlocked_open(&file, found->folder_fd, found->name, O_RDONLY | O_NOATIME, S_IRUSR) < 0 ||
        !has_attributes(file.fd, entry))
        return 0;
    int equal = file.status.st_size == entry->size ? has_content(self, file.fd, entry) : 0;
    file.lent = 0;
    if (equal > 0 && set_mode_and_time(file.fd, entry) == 0)
        *finding_of(self, entry) = EQUAL;
    else if (equal == 0 && unlocked_open(&emptied, found->folder_fd, found->name, O_WRONLY | O_TRUNC, S_IWUSR) == 0)
        *finding_of(self, entry) = EMPTIED;
    return equal < 0 ? -1 : 0;
}

/* Names that share a file now may stay only if they shared it when they were saved. */
static int examine_regular(struct restore *self, struct tree_entry *entry, const struct walk_entry *found)
{
    char inode[24];
    snprintf(inode, sizeof inode, "%" PRIx64, (uint64_t)found->status.st_ino);
    const struct tree_entry *owner = map_get(&self->owners, inode);
    if (entry->kind == TREE_HARD_LINK && owner && strcmp(owner->path, entry->text) == 0)
        *finding_of(self, entry) = EQUAL;
    if (entry->kind != TREE_FILE || owner)
        return 0;
    int result = examine_file(self, entry, found);
    if (found->status.st_nlink > 1 && *finding_of(self, entry) != MISSING)
        map_put(&self->owners, inode, entry);
    return result;
}

static bool is_same_symlink(const struct tree_entry *entry, const struct walk_entry *found)
{
    char target[PATH_MAX] = "";
    return readlinkat(found->folder_fd, found->name, target, sizeof target - 1) > 0 &&
           strcmp(target, entry->text) == 0 && same_time(found->status.st_mtim, entry->modified);
}

static int clear_folder(struct restore *self, struct tree_entry *entry, int parent_fd, const char *name)
{
    auto_unlocked struct unlocked folder = UNLOCKED_NOTHING;
    if (unlocked_open(&folder, parent_fd, name, O_RDONLY | O_DIRECTORY, S_IRWXU) < 0)
        return path_error(self->err, entry->path);
    folder.lent = 0; /* The last pass sets its mode. */
    *finding_of(self, entry) = EQUAL;
    walk_tree(&self->walk, folder.fd, entry->path);
    if (self->failed)
        return -1;
    if (self->walk.exhausted)
        return error_set(self->err, ERR_TOO_LARGE, "%.400s holds too many files to clear", entry->path);
    errno = self->walk.error;
    return errno ? path_error(self->err, entry->path) : 0;
}

static int clear_entry(struct restore *self, const struct walk_entry *found)
{
    struct tree_entry *entry = tree_index_find(self->wanted, found->path);
    mode_t mode = found->status.st_mode;
    if (refuse_mount_point(found->folder_fd, found->name) < 0)
        return entry ? error_set(self->err, ERR_CONFLICT, "%.400s is saved, but is a mount here", found->path) : 0;
    if (entry && entry->kind == TREE_FOLDER && S_ISDIR(mode))
        return clear_folder(self, entry, found->folder_fd, found->name);
    if (entry && S_ISREG(mode) && examine_regular(self, entry, found) < 0)
        return -1;
    if (entry && (entry->kind == TREE_UNSAVED || (entry->kind == TREE_SYMLINK && is_same_symlink(entry, found))))
        *finding_of(self, entry) = EQUAL;
    if (entry && *finding_of(self, entry) != MISSING)
        return 0;
    /* A folder on the way to a mount stays. */
    bool gone = remove_tree_at(found->folder_fd, found->name) == 0 || errno == ENOENT || (errno == EBUSY && !entry);
    return gone ? 0 : path_error(self->err, found->path);
}

static enum walk_step visit(struct walk *walk, const struct walk_entry *found)
{
    struct restore *self = container_of(walk, struct restore, walk);
    self->failed = clear_entry(self, found) < 0;
    return self->failed ? WALK_STOP : WALK_SKIP_CHILDREN;
}

static int write_piece(int fd, const struct tree_piece *piece, const struct loaded_blob *loaded)
{
    struct file_clone_range range = { loaded->fd, piece->blob_offset, piece->size, (uint64_t)piece->offset };
    if (piece->size >= TREE_LARGE_FILE_BYTES && ioctl(fd, FICLONERANGE, &range) == 0)
        return 0;
    const char *data = buffer_text(&loaded->content) + piece->blob_offset;
    for (ssize_t done = 0, count; done < piece->size; done += count)
        if ((count = pwrite(fd, data + done, (size_t)(piece->size - done), piece->offset + done)) < 0)
            return -1;
    return 0;
}

static int fill_file(struct restore *self, struct tree_entry *entry, int fd)
{
    int64_t covered = 0;
    for (size_t i = 0; i < entry->piece_count; i++) {
        const struct loaded_blob *loaded = load(self, entry, &entry->pieces[i]);
        if (!loaded)
            return -1;
        if (write_piece(fd, &entry->pieces[i], loaded) < 0)
            return path_error(self->err, entry->path);
        covered = entry->pieces[i].offset + entry->pieces[i].size;
    }
    json_auto_t *attributes = *entry->text ? json_loads(entry->text, JSON_ALLOW_NUL, NULL) : NULL;
    if (attributes_write(fd, attributes, entry->path, self->err) < 0)
        return -1;
    return (covered < entry->size && ftruncate(fd, entry->size) < 0) || set_mode_and_time(fd, entry) < 0
               ? path_error(self->err, entry->path)
               : 0;
}

static int make_file(struct restore *self, struct tree_entry *entry, int folder_fd, const char *name)
{
    auto_unlocked struct unlocked file = UNLOCKED_NOTHING;
    bool is_new = *finding_of(self, entry) == MISSING;
    if (is_new ? (file.fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0
               : unlocked_open(&file, folder_fd, name, O_WRONLY, S_IWUSR) < 0)
        return path_error(self->err, entry->path);
    file.lent = 0;
    if (fill_file(self, entry, file.fd) < 0)
        return -1;
    /* A file that was there before may be mapped by now. */
    if (is_new && fstat(file.fd, &file.status) == 0)
        entry->stamp = stamp_of(&file.status, self->with_access_time);
    return 0;
}

/* The path of an entry's folder, from its top. */
static char *folder_of(const char *path, const struct tree_top *top)
{
    const char *start = path + strlen(top->path) + 1, *slash = strrchr(path, '/');
    return xmemdup(start, slash > start ? (size_t)(slash - start) : 0);
}

static int make_hard_link(const struct tree_entry *entry, const struct tree_top *top, int top_fd, int folder_fd)
{
    auto_free char *first_folder = folder_of(entry->text, top);
    auto_fd int first_fd = open_folder_beneath(top_fd, first_folder);
    return first_fd < 0 ? -1
                        : linkat(first_fd, strrchr(entry->text, '/') + 1, folder_fd, strrchr(entry->path, '/') + 1, 0);
}

static int make_entry(struct restore *self, struct tree_entry *entry, const struct tree_top *top, int top_fd)
{
    const char *name = strrchr(entry->path, '/') + 1;
    auto_free char *folder = folder_of(entry->path, top);
    auto_fd int folder_fd = open_folder_beneath(top_fd, folder);
    if (folder_fd >= 0 && entry->kind == TREE_FILE)
        return make_file(self, entry, folder_fd, name);
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, entry->modified };
    bool made = folder_fd >= 0 &&
                (entry->kind == TREE_FOLDER      ? mkdirat(folder_fd, name, S_IRWXU) == 0
                 : entry->kind == TREE_HARD_LINK ? make_hard_link(entry, top, top_fd, folder_fd) == 0
                                                 : symlinkat(entry->text, folder_fd, name) == 0 &&
                                                       utimensat(folder_fd, name, times, AT_SYMLINK_NOFOLLOW) == 0);
    return made ? 0 : path_error(self->err, entry->path);
}

static int restore_top(struct restore *self, const struct tree_top *top, struct tree_entry *first)
{
    if (clear_folder(self, first, self->root->fd, top->path + 1) < 0)
        return -1;
    map_free(&self->owners, NULL);
    auto_fd int top_fd = openat(self->root->fd, top->path + 1, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (top_fd < 0)
        return path_error(self->err, top->path);
    self->with_access_time = stamp_needs_access_time(top_fd);
    struct tree_entry *entry = first;
    for (; entry < self->wanted->entries + self->wanted->count && path_within(entry->path, top->path); entry++) {
        if (self->store->cancelled(self->store->arg))
            return error_set_code(self->err, ERR_GONE, "cancelled", "the restore was cancelled");
        if (entry->kind != TREE_UNSAVED && *finding_of(self, entry) != EQUAL &&
            make_entry(self, entry, top, top_fd) < 0)
            return -1;
    }
    while (entry > first) {
        if ((--entry)->kind != TREE_FOLDER)
            continue;
        auto_fd int fd = open_folder_beneath(top_fd, entry == first ? "" : entry->path + strlen(top->path) + 1);
        if (fd < 0 || set_mode_and_time(fd, entry) < 0)
            return path_error(self->err, entry->path);
    }
    return 0;
}

static int restore_tops(struct restore *self, enum saved_folders folders)
{
    for (const struct tree_top *top = tree_tops; top->path; top++) {
        struct tree_entry *first = tree_index_find(self->wanted, top->path);
        if (first && top->folders & folders && restore_top(self, top, first) < 0)
            return -1;
    }
    /* One tick of the files' clock costs less than reading the last large file again for the next save. */
    if (self->own.blob)
        nanosleep(&(struct timespec){ .tv_nsec = 10000000 }, NULL);
    for (size_t i = 0; i < self->wanted->count; i++)
        stamp_settle(&self->wanted->entries[i].stamp);
    return 0;
}

int tree_restore(const struct file_root *root, enum saved_folders folders, struct tree_index *wanted,
                 const struct tree_index *present, const struct tree_store *store, struct error *err)
{
    auto_free enum finding *findings = xcalloc(wanted->count + 1, sizeof *findings);
    struct restore self = {
        .walk = { .max_depth = 1, .budget = 4 * (size_t)TREE_MAX_ENTRIES, .visit = visit },
        .root = root,
        .wanted = wanted,
        .present = present,
        .store = store,
        .findings = findings,
        .shared.fd = -1,
        .own.fd = -1,
        .load_budget = 2 * wanted->content_bytes + (int64_t)2 * TREE_TOP_COUNT * TREE_MAX_BLOB_BYTES,
        .err = err,
    };
    int result = file_root_enter(root, err) < 0 ? -1 : restore_tops(&self, folders);
    file_root_leave();
    map_free(&self.owners, NULL);
    buffer_free(&self.shared.content);
    buffer_free(&self.own.content);
    fd_close(&self.shared.fd);
    fd_close(&self.own.fd);
    return result;
}
