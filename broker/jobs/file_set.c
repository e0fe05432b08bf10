#include "broker/jobs/file_set.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "base/whole_file.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <string.h>

#define SCRATCH "/tmp"

enum { MAX_CAPTURED_NAMES = 20000, PERMISSIONS = 0777 };

struct file_work {
    struct file_root root;
    int (*work)(struct file_work *self);
    struct file_set *files;
    struct strings paths;
    size_t max_bytes;
    struct walk walk;
    int result;
    struct error err;
    file_work_fn *done; /* NULL once cancelled. */
    void *arg;
};

struct file_set *file_set_new(void)
{
    struct file_set *self = xnew(struct file_set);
    self->references = 1;
    return self;
}

void file_set_add(struct file_set *self, struct held_file file)
{
    self->files = xrealloc(self->files, (self->count + 1) * sizeof *self->files);
    self->files[self->count++] = file;
    self->bytes += file.size;
}

struct file_set *file_set_ref(struct file_set *self)
{
    self->references++;
    return self;
}

void file_set_unref(struct file_set **self)
{
    struct file_set *set = take_ptr(self);
    if (!set || --set->references > 0)
        return;
    for (size_t i = 0; i < set->count; i++) {
        free(set->files[i].path);
        free(set->files[i].data);
    }
    json_decref(set->left_out);
    free(set->files);
    free(set);
}

static void work_in_pool(void *arg)
{
    struct file_work *self = arg;
    self->result = file_root_enter(&self->root, &self->err) < 0 ? -1 : self->work(self);
    file_root_leave();
    fd_close(&self->root.fd);
}

static void work_done(void *arg)
{
    auto_free struct file_work *self = arg;
    if (self->done)
        self->done(self->arg, self->result < 0 ? NULL : self->files, self->result < 0 ? &self->err : NULL);
    file_set_unref(&self->files);
    strings_free(&self->paths);
}

static struct file_work *submit(const struct file_root *root, struct file_work work)
{
    struct file_work *self = xnew(struct file_work);
    *self = work;
    self->root = file_root_copy(root);
    pool_run(root->loop, work_in_pool, work_done, self);
    return self;
}

void file_work_cancel(struct file_work **self)
{
    if (*self)
        take_ptr(self)->done = NULL;
}

/* Returns -1 with errno set. */
static int create(const struct place *place, const struct held_file *file)
{
    if (S_ISLNK(file->mode))
        return symlinkat(file->data, place->folder_fd, place->name);
    if (S_ISDIR(file->mode))
        return mkdirat(place->folder_fd, place->name, (file->mode & PERMISSIONS) | S_IRWXU) < 0 && errno != EEXIST ? -1
                                                                                                                   : 0;
    auto_fd int fd = openat(place->folder_fd, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR);
    if (fd < 0 || fd_write_all(fd, file->data, file->size) < 0 || fchmod(fd, file->mode & PERMISSIONS) < 0)
        return -1;
    /* Some runtimes use compiled code only if it is newer than its source. */
    return file->modified.tv_sec ? futimens(fd, (struct timespec[]){ file->modified, file->modified }) : 0;
}

static int write_work(struct file_work *self)
{
    for (size_t i = 0; i < self->files->count; i++) {
        const struct held_file *file = &self->files->files[i];
        auto_place struct place place = { .folder_fd = -1 };
        if (resolve_place(&self->root, file->path, PLACE_MAKE_PARENTS, &place, &self->err) < 0)
            return -1;
        if (create(&place, file) < 0)
            return path_error(&self->err, file->path);
    }
    return 0;
}

struct file_work *file_set_write(const struct file_root *root, struct file_set *files, file_work_fn *done, void *arg)
{
    return submit(root,
                  (struct file_work){ .work = write_work, .files = file_set_ref(files), .done = done, .arg = arg });
}

/* `fd` is an O_PATH descriptor, so that nothing but a regular file is ever opened. */
static int take_file(struct file_work *self, int fd, const char *path, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return path_error(err, path);
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "%.200s is not a regular file", path);
    size_t room = self->max_bytes - self->files->bytes;
    if ((size_t)status.st_size > room)
        return error_set(err, ERR_TOO_LARGE, "%.200s has %lld bytes, and there is room for %zu more", path,
                         (long long)status.st_size, room);
    auto_fd int readable = reopen_for_reading(fd);
    auto_buffer struct buffer content = { 0 };
    if (readable < 0)
        return path_error(err, path);
    if (fd_read_all(readable, room, &content, err) < 0)
        return -1;
    struct held_file file = { xstrdup(path), status.st_mode, .size = content.size, .modified = status.st_mtim };
    file.data = buffer_take(&content);
    file_set_add(self->files, file);
    return 0;
}

static int take_entry(struct file_work *self, const struct walk_entry *entry)
{
    mode_t mode = entry->status.st_mode;
    if (S_ISREG(mode)) {
        auto_fd int fd = openat(entry->folder_fd, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        return fd < 0 ? path_error(&self->err, entry->path) : take_file(self, fd, entry->path, &self->err);
    }
    char target[PATH_MAX] = "";
    if (S_ISLNK(mode) && readlinkat(entry->folder_fd, entry->name, target, sizeof target - 1) < 0)
        return path_error(&self->err, entry->path);
    if (S_ISLNK(mode) || S_ISDIR(mode))
        file_set_add(self->files, (struct held_file){ xstrdup(entry->path), mode, .data = xstrdup(target) });
    return 0;
}

static enum walk_step capture_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct file_work *self = container_of(walk, struct file_work, walk);
    if (strncmp(entry->path, SCRATCH "/.", strlen(SCRATCH "/.")) == 0 ||
        refuse_mount_point(entry->folder_fd, entry->name) < 0)
        return WALK_SKIP_CHILDREN;
    return take_entry(self, entry) < 0 ? WALK_STOP : WALK_ON;
}

static int capture_work(struct file_work *self)
{
    static const char *const tops[] = { FILES_WORKSPACE, SCRATCH };
    self->walk = (struct walk){ .max_depth = FILES_MAX_DEPTH, .budget = MAX_CAPTURED_NAMES, .visit = capture_entry };
    for (size_t i = 0; i < COUNT_OF(tops); i++) {
        auto_fd int fd = resolve_path(&self->root, tops[i], REACH_WRITABLE, O_RDONLY | O_DIRECTORY, &self->err);
        if (fd >= 0)
            walk_tree(&self->walk, fd, tops[i]);
        if (self->err.kind != ERR_NONE)
            return -1;
        if (self->walk.exhausted)
            return error_set(&self->err, ERR_TOO_LARGE, "there are more than %d files", MAX_CAPTURED_NAMES);
        errno = self->walk.error;
        if (errno != 0)
            return path_error(&self->err, tops[i]);
    }
    return 0;
}

struct file_work *file_set_capture(const struct file_root *root, size_t max_bytes, file_work_fn *done, void *arg)
{
    return submit(
        root, (struct file_work){
                  .work = capture_work, .files = file_set_new(), .max_bytes = max_bytes, .done = done, .arg = arg });
}

static int fetch_work(struct file_work *self)
{
    for (size_t i = 0; i < self->paths.count; i++) {
        const char *path = self->paths.items[i];
        struct error err;
        auto_fd int fd = resolve_path(&self->root, path, REACH_WRITABLE, O_PATH, &err);
        if (fd < 0 || take_file(self, fd, path, &err) < 0)
            json_array_append_new(self->files->left_out,
                                  json_pack("{so so}", "name", json_text(path), "reason", json_text(err.message)));
    }
    return 0;
}

struct file_work *file_set_fetch(const struct file_root *root, const json_t *paths, size_t max_bytes,
                                 file_work_fn *done, void *arg)
{
    struct file_work work = {
        .work = fetch_work, .files = file_set_new(), .max_bytes = max_bytes, .done = done, .arg = arg
    };
    work.files->left_out = json_array();
    for (size_t i = 0; i < json_array_size(paths); i++)
        strings_add(&work.paths, json_string_value(json_array_get(paths, i)));
    return submit(root, work);
}
