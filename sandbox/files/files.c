#include "sandbox/files/files.h"

#include "base/events.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "sandbox/files/attributes.h"
#include "sandbox/files/draft.h"
#include "sandbox/files/ignore.h"
#include "sandbox/files/remove.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>

/* Names are sorted before they are cut to a listing's limit, so more are read than are given. */
#define MAX_NAMES_READ 200000
#define MAX_LISTED_ATTRIBUTE_BYTES (1 << 20)

struct saved_content {
    char *path, *data;
    size_t size;
    mode_t mode;
};

/* One call's trip to the pool and back. Exactly one of the callbacks is set. */
struct request {
    struct file_root root;
    enum file_reach reach;
    int (*work)(struct request *self);
    char *path, *destination, *after;
    struct saved_content *contents;
    size_t content_count;
    struct strings *lists[2];
    files_rewrite_fn *rewrite;
    struct walk walk;
    bool hides_ignored;
    struct ignorer *ignorer;
    size_t limit, attribute_bytes;

    int result;
    struct error err;
    struct file_info info;
    struct file_listing listing;

    files_done_fn *done;
    files_info_fn *info_done;
    files_listing_fn *listing_done;
    void *arg;
};

static void info_free(struct file_info *info)
{
    free(info->name);
    free(info->link_target);
    json_decref(info->attributes);
}

static void request_free(struct request *self)
{
    for (size_t i = 0; i < self->content_count; i++) {
        free(self->contents[i].path);
        free(self->contents[i].data);
    }
    for (size_t i = 0; i < self->listing.count; i++)
        info_free(&self->listing.entries[i]);
    info_free(&self->info);
    free(self->listing.entries);
    free(self->contents);
    free(self->path);
    free(self->destination);
    free(self->after);
    free(self);
}

static void request_work(void *arg)
{
    struct request *self = arg;
    self->result = file_root_enter(&self->root, &self->err) < 0 ? -1 : self->work(self);
    file_root_leave();
    fd_close(&self->root.fd);
}

static void request_done(void *arg)
{
    struct request *self = arg;
    const struct error *err = self->result < 0 ? &self->err : NULL;
    if (self->info_done)
        self->info_done(self->arg, err ? NULL : &self->info, err);
    else if (self->listing_done)
        self->listing_done(self->arg, err ? NULL : &self->listing, err);
    else
        self->done(self->arg, err);
    request_free(self);
}

static void submit(const struct file_root *root, const char *path, struct request request)
{
    struct request *self = xnew(struct request);
    *self = request;
    self->root = file_root_copy(root);
    self->path = xstrdup(path);
    pool_run(root->loop, request_work, request_done, self);
}

static bool is_folder(const struct request *self, const char *path)
{
    struct error ignored;
    auto_fd int fd = resolve_path(&self->root, path, self->reach, O_PATH | O_DIRECTORY, &ignored);
    return fd >= 0;
}

/* `entry->path` becomes the name; `full_path` is where the sandbox finds it. */
static struct file_info describe(struct request *self, const struct walk_entry *entry, const char *full_path)
{
    const struct stat *status = &entry->status;
    struct file_info info = {
        .name = xstrdup(entry->path),
        .mode = status->st_mode,
        .size = status->st_size,
        .leads_to_folder = S_ISDIR(status->st_mode),
    };
    /* The sandbox can set any time. */
    const int64_t last_second = 253402300799;
    if (status->st_mtim.tv_sec >= 0 && status->st_mtim.tv_sec <= last_second)
        info.modified_us = status->st_mtim.tv_sec * 1000000 + status->st_mtim.tv_nsec / 1000;
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX];
        ssize_t size = readlinkat(entry->folder_fd, entry->name, target, sizeof target);
        info.link_target = xmemdup(target, size < 0 ? 0 : (size_t)size);
        info.leads_to_folder = is_folder(self, full_path);
    } else {
        info.attributes = attributes_read(entry->folder_fd, entry->name, &self->attribute_bytes);
    }
    return info;
}

static int stat_path(struct request *self, const char *path)
{
    auto_fd int fd = resolve_path(&self->root, path, self->reach, O_PATH | O_NOFOLLOW, &self->err);
    if (fd < 0)
        return -1;
    struct walk_entry entry = { .folder_fd = fd, .name = "", .path = basename(path) };
    if (fstat(fd, &entry.status) < 0)
        return path_error(&self->err, path);
    self->info = describe(self, &entry, path);
    return 0;
}

static int stat_work(struct request *self)
{
    return stat_path(self, self->path);
}

void files_stat(const struct file_root *root, const char *path, enum file_reach reach, files_info_fn *done, void *arg)
{
    submit(root, path, (struct request){ .work = stat_work, .reach = reach, .info_done = done, .arg = arg });
}

static int write_content(struct request *self, const struct saved_content *content)
{
    __attribute__((cleanup(draft_close))) struct draft draft = DRAFT_EMPTY;
    if (draft_open(&draft, &self->root, content->path, content->mode, &self->err) < 0)
        return -1;
    if (fd_write_all(draft.fd, content->data, content->size) < 0)
        return path_error(&self->err, content->path);
    return draft_publish(&draft, content->path, &self->err);
}

static int write_work(struct request *self)
{
    for (size_t i = 0; i < self->content_count; i++)
        if (write_content(self, &self->contents[i]) < 0)
            return -1;
    return 0;
}

void files_write(const struct file_root *root, const struct file_content *files, size_t count, files_done_fn *done,
                 void *arg)
{
    struct saved_content *contents = xcalloc(count + 1, sizeof *contents);
    for (size_t i = 0; i < count; i++)
        contents[i] = (struct saved_content){
            .path = xstrdup(files[i].path),
            .data = xmemdup(files[i].size ? files[i].data : "", files[i].size),
            .size = files[i].size,
            .mode = files[i].mode,
        };
    submit(
        root, NULL,
        (struct request){ .work = write_work, .contents = contents, .content_count = count, .done = done, .arg = arg });
}

static int read_whole(struct request *self, int path_fd, const struct stat *status, struct buffer *out)
{
    if (S_ISDIR(status->st_mode))
        return folder_in_the_way(&self->err, self->path);
    if (!S_ISREG(status->st_mode))
        return error_set(&self->err, ERR_INVALID, "%.400s is not a regular file", self->path);
    if ((uint64_t)status->st_size > self->limit)
        return error_set(&self->err, ERR_TOO_LARGE, "%.400s has over %zu bytes: change it with code", self->path,
                         self->limit);
    auto_fd int fd = reopen_for_reading(path_fd);
    return fd < 0 ? path_error(&self->err, self->path) : fd_read_all(fd, self->limit, out, &self->err);
}

static bool is_unchanged(const struct place *place, const struct stat *before)
{
    struct stat now;
    return fstatat(place->folder_fd, place->name, &now, AT_SYMLINK_NOFOLLOW) == 0 && now.st_ino == before->st_ino &&
           now.st_size == before->st_size && now.st_ctim.tv_sec == before->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == before->st_ctim.tv_nsec;
}

static int rewrite_work(struct request *self)
{
    auto_fd int fd = resolve_path(&self->root, self->path, REACH_WRITABLE, O_PATH, &self->err);
    struct stat status;
    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0)
        return path_error(&self->err, self->path);
    auto_buffer struct buffer old = { 0 }, new = { 0 };
    if (read_whole(self, fd, &status, &old) < 0 || self->rewrite(self->arg, &old, &new, &self->err) < 0)
        return -1;
    json_auto_t *attributes = attributes_read(fd, "", &self->attribute_bytes);
    __attribute__((cleanup(draft_close))) struct draft draft = DRAFT_EMPTY;
    if (draft_open(&draft, &self->root, self->path, 0, &self->err) < 0 ||
        attributes_write(draft.fd, attributes, self->path, &self->err) < 0)
        return -1;
    if (fd_write_all(draft.fd, new.data, new.size) < 0)
        return path_error(&self->err, self->path);
    if (!is_unchanged(&draft.place, &status))
        return error_set(&self->err, ERR_CONFLICT, "something else changed %.400s meanwhile: read it again",
                         self->path);
    return draft_publish(&draft, self->path, &self->err);
}

void files_rewrite(const struct file_root *root, const char *path, size_t max_bytes, files_rewrite_fn *rewrite,
                   files_done_fn *done, void *arg)
{
    submit(root, path,
           (struct request){ .work = rewrite_work, .limit = max_bytes, .rewrite = rewrite, .done = done, .arg = arg });
}

static int drop_ignored_work(struct request *self)
{
    auto_ignorer struct ignorer *ignorer = ignorer_new(&self->root);
    for (size_t list = 0; list < COUNT_OF(self->lists); list++) {
        auto_strings struct strings all = *self->lists[list];
        *self->lists[list] = (struct strings){ 0 };
        for (size_t i = 0; i < all.count; i++)
            if (!ignorer_hides(ignorer, all.items[i], *basename(all.items[i]) == '\0'))
                strings_add(self->lists[list], all.items[i]);
    }
    return 0;
}

void files_drop_ignored(const struct file_root *root, struct strings *first, struct strings *second,
                        files_done_fn *done, void *arg)
{
    submit(root, NULL,
           (struct request){ .work = drop_ignored_work, .lists = { first, second }, .done = done, .arg = arg });
}

static enum walk_step list_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct request *self = container_of(walk, struct request, walk);
    struct file_listing *listing = &self->listing;
    auto_free char *full_path = path_below(self->path, entry->path);
    if (self->ignorer && ignorer_hides(self->ignorer, full_path, S_ISDIR(entry->status.st_mode))) {
        listing->hidden_count++;
        return WALK_SKIP_CHILDREN;
    }
    if (listing->count == self->limit || self->attribute_bytes > MAX_LISTED_ATTRIBUTE_BYTES) {
        listing->truncated = true;
        return WALK_STOP;
    }
    listing->entries[listing->count++] = describe(self, entry, full_path);
    return WALK_ON;
}

static int list_work(struct request *self)
{
    auto_fd int fd = resolve_path(&self->root, self->path, self->reach, O_RDONLY | O_DIRECTORY, &self->err);
    if (fd < 0)
        return -1;
    self->listing.entries = xcalloc(self->limit + 1, sizeof *self->listing.entries);
    auto_ignorer struct ignorer *ignorer = self->hides_ignored ? ignorer_new(&self->root) : NULL;
    self->ignorer = ignorer && !ignorer_hides(ignorer, self->path, true) ? ignorer : NULL;
    self->walk.after = self->after;
    walk_tree(&self->walk, fd, "");
    if (self->walk.exhausted)
        return error_set(&self->err, ERR_TOO_LARGE, "%.400s holds more than %d entries: list less of it, or use ls",
                         self->path, MAX_NAMES_READ);
    return 0;
}

void files_list(const struct file_root *root, const char *path, struct listing_range range, files_listing_fn *done,
                void *arg)
{
    struct walk walk = {
        .max_depth = range.depth < FILES_MAX_DEPTH ? range.depth : FILES_MAX_DEPTH,
        .budget = MAX_NAMES_READ,
        .memory = range.memory,
        .visit = list_entry,
    };
    submit(root, path,
           (struct request){ .work = list_work,
                             .walk = walk,
                             .reach = range.reach,
                             .hides_ignored = range.hides_ignored,
                             .limit = range.limit,
                             .after = xstrdup(range.after),
                             .listing_done = done,
                             .arg = arg });
}

static int make_folder_work(struct request *self)
{
    if (!is_folder(self, self->path)) {
        auto_place struct place place = { .folder_fd = -1 };
        if (resolve_place(&self->root, self->path, PLACE_MAKE_PARENTS, &place, &self->err) < 0)
            return -1;
        if (mkdirat(place.folder_fd, place.name, 0755) == 0)
            return stat_path(self, self->path);
        if (errno != EEXIST)
            return path_error(&self->err, self->path);
        if (!is_folder(self, self->path)) {
            errno = ENOTDIR;
            return path_error(&self->err, self->path);
        }
    }
    return error_set_code(&self->err, ERR_CONFLICT, "already_exists", "the folder %.400s already exists", self->path);
}

void files_make_folder(const struct file_root *root, const char *path, files_info_fn *done, void *arg)
{
    submit(root, path, (struct request){ .work = make_folder_work, .info_done = done, .arg = arg });
}

static int make_symlink_work(struct request *self)
{
    auto_place struct place place = { .folder_fd = -1 };
    if (resolve_place(&self->root, self->path, PLACE_MAKE_PARENTS, &place, &self->err) < 0)
        return -1;
    if ((unlinkat(place.folder_fd, place.name, 0) < 0 && errno != ENOENT) ||
        symlinkat(self->destination, place.folder_fd, place.name) < 0)
        return path_error(&self->err, self->path);
    return stat_path(self, self->path);
}

void files_make_symlink(const struct file_root *root, const char *path, const char *target, files_info_fn *done,
                        void *arg)
{
    submit(
        root, path,
        (struct request){ .work = make_symlink_work, .destination = xstrdup(target), .info_done = done, .arg = arg });
}

/* The kernel renames only within one mount, and /tmp is not the workspace's. */
static int move_by_copy(struct request *self, const struct place *source)
{
    auto_fd int path_fd = openat(source->folder_fd, source->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (path_fd < 0 || fstat(path_fd, &status) < 0)
        return path_error(&self->err, self->path);
    if (!S_ISREG(status.st_mode))
        return error_set(&self->err, ERR_INVALID, "only a regular file can move to another mount: use mv for %.400s",
                         self->path);
    auto_fd int fd = reopen_for_reading(path_fd);
    if (fd < 0)
        return path_error(&self->err, self->path);
    __attribute__((cleanup(draft_close))) struct draft draft = DRAFT_EMPTY;
    if (draft_open(&draft, &self->root, self->destination, status.st_mode & 0777, &self->err) < 0)
        return -1;
    /* Holes are skipped: filling them would let a sparse file write far more than it ever held. */
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < status.st_size;) {
        off_t hole = lseek(fd, at, SEEK_HOLE);
        if (hole < at || lseek(draft.fd, at, SEEK_SET) < 0 || sendfile(draft.fd, fd, &at, (size_t)(hole - at)) <= 0)
            return path_error(&self->err, self->destination);
    }
    if (ftruncate(draft.fd, status.st_size) < 0)
        return path_error(&self->err, self->destination);
    json_auto_t *attributes = attributes_read(fd, "", &self->attribute_bytes);
    if (attributes_write(draft.fd, attributes, self->destination, &self->err) < 0 && self->err.kind != ERR_UNSUPPORTED)
        return -1;
    if (draft_publish(&draft, self->destination, &self->err) < 0)
        return -1;
    return unlinkat(source->folder_fd, source->name, 0) < 0 ? path_error(&self->err, self->path) : 0;
}

/* /workspace and /home/user are two mounts of one folder. Going through the first alone lets a rename cross them. */
static const char *through_workspace(const char *path)
{
    static const char home[] = FILES_HOME "/";
    if (strncmp(path, home, strlen(home)) != 0 || strstr(path, ".."))
        return path;
    return path + strlen(home) + strspn(path + strlen(home), "/");
}

static int move_work(struct request *self)
{
    auto_place struct place from = { .folder_fd = -1 };
    auto_place struct place to = { .folder_fd = -1 };
    struct stat status;
    if (resolve_place(&self->root, through_workspace(self->path), 0, &from, &self->err) < 0)
        return -1;
    if (fstatat(from.folder_fd, from.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return path_error(&self->err, self->path);
    if (resolve_place(&self->root, through_workspace(self->destination), PLACE_MAKE_PARENTS, &to, &self->err) < 0)
        return -1;
    if (renameat(from.folder_fd, from.name, to.folder_fd, to.name) < 0) {
        if (errno != EXDEV)
            return path_error(&self->err, self->destination);
        if (move_by_copy(self, &from) < 0)
            return -1;
    }
    return stat_path(self, self->destination);
}

void files_move(const struct file_root *root, const char *source, const char *destination, files_info_fn *done,
                void *arg)
{
    submit(root, source,
           (struct request){ .work = move_work, .destination = xstrdup(destination), .info_done = done, .arg = arg });
}

static int remove_work(struct request *self)
{
    auto_place struct place place = { .folder_fd = -1 };
    if (resolve_place(&self->root, self->path, 0, &place, &self->err) < 0)
        return -1;
    return remove_tree_at(place.folder_fd, place.name) < 0 ? path_error(&self->err, self->path) : 0;
}

void files_remove(const struct file_root *root, const char *path, files_done_fn *done, void *arg)
{
    submit(root, path, (struct request){ .work = remove_work, .done = done, .arg = arg });
}
