#include "sandbox/files/archiver.h"

#include "base/buffer.h"
#include "base/events.h"
#include "base/file_name.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <locale.h>
#include <string.h>

#define MAX_NAMES 200000
#define MAX_NAME_BYTES (32 << 20)
#define STEP_BYTES (512 << 10)
/* What a name counts for in a step, so that empty files end one too. */
#define BYTES_PER_NAME 2048

struct archiver {
    archive_piece_fn *done;
    void *arg;
    bool on_pool, destroyed;

    /* The pool's, while `on_pool`. */
    struct file_root root;
    char *path;
    enum file_reach reach;
    enum archive_form form;
    struct walk walk;
    struct strings names, chosen;
    size_t name_bytes, begun_count;
    struct archive *archive;
    int folder_fd, file_fd;
    int64_t file_left;
    struct buffer piece;
    bool is_whole;
    struct error err;
};

static int member_error(struct archiver *self, const char *name)
{
    int cause = errno;
    auto_free char *path = path_below(self->path, name);
    errno = cause;
    return path_error(&self->err, path);
}

static int check(struct archiver *self, bool succeeded)
{
    const char *cause = archive_error_string(self->archive);
    return succeeded ? 0 : error_set(&self->err, ERR_INTERNAL, "make the archive: %s", cause ? cause : "it failed");
}

/* What would be left out is refused here, while the client can still be told why. */
static enum walk_step note_name(struct walk *walk, const struct walk_entry *entry)
{
    struct archiver *self = container_of(walk, struct archiver, walk);
    bool is_chosen = self->chosen.count == 0, leads_to_chosen = false;
    for (size_t i = 0; i < self->chosen.count; i++) {
        is_chosen |= path_within(entry->path, self->chosen.items[i]);
        leads_to_chosen |= path_within(self->chosen.items[i], entry->path);
    }
    if (!is_chosen)
        return leads_to_chosen ? WALK_ON : WALK_SKIP_CHILDREN;
    mode_t mode = entry->status.st_mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return WALK_ON;
    size_t depth = 1;
    for (const char *slash = entry->path; (slash = strchr(slash, '/')); slash++)
        depth++;
    auto_fd int fd = S_ISDIR(mode) ? open_folder_beneath(entry->folder_fd, entry->name) : -1;
    if (S_ISDIR(mode) ? fd < 0 : S_ISREG(mode) && faccessat(entry->folder_fd, entry->name, R_OK, AT_EACCESS) < 0)
        member_error(self, entry->path);
    else if (depth > FILES_MAX_DEPTH || (self->name_bytes += strlen(entry->path)) > MAX_NAME_BYTES)
        error_set(&self->err, ERR_TOO_LARGE, "%.400s is over %d folders deep, or has over %d MiB of names", self->path,
                  FILES_MAX_DEPTH, MAX_NAME_BYTES >> 20);
    strings_add(&self->names, entry->path);
    return self->err.kind == ERR_NONE ? WALK_ON : WALK_STOP;
}

static la_ssize_t keep_output(struct archive *archive, void *arg, const void *data, size_t size)
{
    (void)archive;
    buffer_append(&((struct archiver *)arg)->piece, data, size);
    return (la_ssize_t)size;
}

static int begin(struct archiver *self)
{
    self->folder_fd = resolve_path(&self->root, self->path, self->reach, O_RDONLY | O_DIRECTORY, &self->err);
    if (self->folder_fd < 0)
        return -1;
    self->walk = (struct walk){ .max_depth = FILES_MAX_DEPTH + 1, .budget = MAX_NAMES, .visit = note_name };
    walk_tree(&self->walk, self->folder_fd, "");
    if (self->err.kind != ERR_NONE)
        return -1;
    if (self->walk.exhausted)
        return error_set(&self->err, ERR_TOO_LARGE, "%.400s holds more than %d entries", self->path, MAX_NAMES);
    if ((errno = self->walk.error))
        return member_error(self, "");
    errno = ENOENT;
    for (size_t i = 0; i < self->chosen.count; i++)
        if (!strings_contain(&self->names, self->chosen.items[i]))
            return member_error(self, self->chosen.items[i]);
    /* GNU's tar takes a name as bytes, whatever they are. */
    struct archive *archive = self->archive = archive_write_new();
    int result =
        self->form == PACK_ZIP ? archive_write_set_format_zip(archive) : archive_write_set_format_gnutar(archive);
    return check(self, result == ARCHIVE_OK &&
                           (self->form != PACK_TAR_GZ || archive_write_add_filter_gzip(archive) == ARCHIVE_OK) &&
                           archive_write_set_bytes_in_last_block(archive, 1) == ARCHIVE_OK &&
                           archive_write_open(archive, self, NULL, keep_output, NULL) == ARCHIVE_OK);
}

/* A zip's names are UTF-8, and Windows would take a backslash in one for a way out of the folder. */
static char *name_in_zip(const char *name)
{
    json_auto_t *spelled = file_name_spell(name);
    char *copy = xstrdup(json_string_value(spelled));
    for (char *backslash = copy; (backslash = strchr(backslash, '\\'));)
        *backslash = '_';
    return copy;
}

static int write_header(struct archiver *self, const char *name, const struct stat *status, const char *link_target)
{
    auto_free char *stored_name = self->form == PACK_ZIP ? name_in_zip(name) : xstrdup(name);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, stored_name);
    archive_entry_set_mode(entry, status->st_mode & (S_IFMT | 0777));
    archive_entry_set_size(entry, self->file_left);
    /* The sandbox can set any time. */
    archive_entry_set_mtime(entry, status->st_mtime >= 0 && status->st_mtime <= UINT32_MAX ? status->st_mtime : 0, 0);
    if (S_ISLNK(status->st_mode))
        archive_entry_copy_symlink(entry, link_target);
    int result = archive_write_header(self->archive, entry);
    archive_entry_free(entry);
    return check(self, result >= ARCHIVE_WARN);
}

/* What has been deleted since the walk is passed over. */
static int begin_member(struct archiver *self, const char *name)
{
    auto_free char *parent = xmemdup(name, (size_t)(basename(name) - name));
    auto_fd int parent_fd = open_folder_beneath(self->folder_fd, parent);
    auto_fd int fd = parent_fd < 0 ? -1 : openat(parent_fd, basename(name), O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT ? 0 : member_error(self, name);
    char target[PATH_MAX] = "";
    fd_close(&self->file_fd);
    if (S_ISREG(status.st_mode)) {
        if ((self->file_fd = reopen_for_reading(fd)) < 0)
            return member_error(self, name);
        self->file_left = status.st_size;
    } else if (S_ISLNK(status.st_mode)) {
        if (readlinkat(fd, "", target, sizeof target - 1) < 0)
            return member_error(self, name);
    } else if (!S_ISDIR(status.st_mode)) {
        return 0;
    }
    return write_header(self, name, &status, target);
}

/* Returns how many bytes it took. */
static ssize_t copy_content(struct archiver *self)
{
    const char *name = self->names.items[self->begun_count - 1];
    char data[1 << 16];
    ssize_t size =
        read(self->file_fd, data, self->file_left < (int64_t)sizeof data ? (size_t)self->file_left : sizeof data);
    if (size < 0)
        return member_error(self, name);
    if (size == 0)
        return error_set(&self->err, ERR_CONFLICT, "%.400s shrank while it was being read", name);
    self->file_left -= size;
    return check(self, archive_write_data(self->archive, data, (size_t)size) == size) < 0 ? -1 : size;
}

static void write_some(struct archiver *self)
{
    for (ssize_t work = 0; work < STEP_BYTES && self->err.kind == ERR_NONE && !self->is_whole;) {
        if (self->file_left > 0) {
            work += copy_content(self);
        } else if (self->begun_count < self->names.count) {
            begin_member(self, self->names.items[self->begun_count++]);
            work += BYTES_PER_NAME;
        } else {
            self->is_whole = check(self, archive_write_close(self->archive) == ARCHIVE_OK) == 0;
        }
    }
}

static void step_work(void *arg)
{
    struct archiver *self = arg;
    /* libarchive marks a zip's names as UTF-8 only under such a locale. */
    locale_t utf8 = self->form == PACK_ZIP ? newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0) : (locale_t)0;
    locale_t usual = uselocale(utf8);
    if (file_root_enter(&self->root, &self->err) == 0 && (self->archive || begin(self) == 0))
        write_some(self);
    file_root_leave();
    uselocale(usual);
    if (utf8)
        freelocale(utf8);
}

static void discard_work(void *arg)
{
    struct archiver *self = arg;
    /* Or freeing it would first pad the open member to its full size. */
    if (self->archive && !self->is_whole)
        archive_write_fail(self->archive);
    archive_write_free(self->archive);
    fd_close(&self->file_fd);
    fd_close(&self->folder_fd);
    fd_close(&self->root.fd);
    strings_free(&self->names);
    strings_free(&self->chosen);
    buffer_free(&self->piece);
    free(self->path);
    free(self);
}

static void step_done(void *arg)
{
    struct archiver *self = arg;
    auto_buffer struct buffer piece = self->piece;
    struct error err = self->err;
    self->piece = (struct buffer){ 0 };
    self->on_pool = false;
    if (self->destroyed)
        pool_run(self->root.loop, discard_work, NULL, self);
    else
        self->done(self->arg, piece.data, piece.size, self->is_whole, err.kind == ERR_NONE ? NULL : &err);
}

struct archiver *archiver_new(const struct file_root *root, const char *path, enum file_reach reach,
                              enum archive_form form, archive_piece_fn *done, void *arg)
{
    struct archiver *self = xnew(struct archiver);
    *self = (struct archiver){ .done = done,
                               .arg = arg,
                               .root = file_root_copy(root),
                               .path = xstrdup(path),
                               .reach = reach,
                               .form = form,
                               .folder_fd = -1,
                               .file_fd = -1 };
    return self;
}

void archiver_choose(struct archiver *self, const char *name)
{
    strings_add(&self->chosen, name);
}

void archiver_next(struct archiver *self)
{
    self->on_pool = true;
    pool_run(self->root.loop, step_work, step_done, self);
}

void archiver_destroy(struct archiver **address)
{
    struct archiver *self = take_ptr(address);
    if (!self)
        return;
    self->destroyed = true;
    if (!self->on_pool)
        pool_run(self->root.loop, discard_work, NULL, self);
}
