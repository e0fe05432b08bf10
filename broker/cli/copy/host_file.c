#include "broker/cli/copy/host_file.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define MAX_NAMESAKES 100000

bool host_name_is_plain(const char *name)
{
    return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static int refuse_name(struct error *err)
{
    return error_set(err, ERR_INVALID, "the name is not safe to use");
}

int host_folder_enter(int parent_fd, const char *name, const char *path, struct error *err)
{
    if (!host_name_is_plain(name))
        return refuse_name(err);
    if (mkdirat(parent_fd, name, 0777) < 0 && errno != EEXIST)
        return error_errno(err, "make %s", path);
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return error_set(err, ERR_CONFLICT, "%s is a file or a link, where a folder is needed", path);
    return fd < 0 ? error_errno(err, "open %s", path) : fd;
}

int host_file_begin(struct host_file *self, int folder_fd, const char *path, mode_t mode, struct error *err)
{
    if (!host_name_is_plain(basename(path)))
        return refuse_name(err);
    char suffix[17];
    random_hex(suffix, sizeof suffix);
    auto_free char *draft_name = xasprintf(".cellblock-%s", suffix);
    self->path = xstrdup(path);
    self->folder_fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
    self->fd = openat(self->folder_fd, draft_name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (self->fd < 0)
        return error_errno(err, "create %s", path);
    self->draft_name = take_ptr(&draft_name);
    return 0;
}

int host_file_begin_beneath(struct host_file *self, const char *top, const char *relative_path, struct error *err)
{
    if (make_folders(top, 0777, err) < 0)
        return -1;
    auto_fd int folder_fd = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return error_errno(err, "open %s", top);
    auto_free char *path = path_below(top, relative_path);
    for (char *name = path + strlen(path) - strlen(relative_path), *end; (end = strchr(name, '/')); name = end + 1) {
        auto_fd int parent_fd = take_fd(&folder_fd);
        *end = '\0';
        if ((folder_fd = host_folder_enter(parent_fd, name, path, err)) < 0)
            return -1;
        *end = '/';
    }
    return host_file_begin(self, folder_fd, path, 0666, err);
}

int host_file_write(struct host_file *self, const char *data, size_t size, struct error *err)
{
    if ((self->room -= (int64_t)size) < 0)
        return error_set(err, ERR_CONFLICT, "it is still being written");
    return fd_write_all(self->fd, data, size) < 0 ? error_errno(err, "write %s", self->path) : 0;
}

static int on_bytes(void *arg, const char *data, size_t size, struct error *err)
{
    return host_file_write(arg, data, size, err);
}

int host_file_fetch(struct host_file *self, struct client *client, const char *sandbox_id, const char *path,
                    struct error *err)
{
    json_auto_t *args = json_pack("{ss ss}", "sandbox_id", sandbox_id, "path", path);
    struct client_call call = { "read_file", args, .bytes = on_bytes, .arg = self };
    json_auto_t *reply = client_perform(client, &call, err);
    if (json_get_text(reply, "kind"))
        return error_set(err, ERR_INVALID, "it is not a file");
    return reply ? 0 : -1;
}

int host_file_replace(struct host_file *self, struct error *err)
{
    if (renameat(self->folder_fd, self->draft_name, self->folder_fd, basename(self->path)) < 0)
        return error_errno(err, "create %s", self->path);
    free(take_ptr(&self->draft_name));
    return 0;
}

static bool is_there(const struct host_file *self)
{
    auto_fd int fd = openat(self->folder_fd, basename(self->path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    char ours[1 << 16], theirs[sizeof ours];
    for (off_t at = 0;;) {
        ssize_t size = pread(self->fd, ours, sizeof ours, at);
        if (size < 0 || pread(fd, theirs, sizeof theirs, at) != size || memcmp(ours, theirs, (size_t)size) != 0)
            return false;
        if (size == 0)
            return true;
        at += size;
    }
}

int host_file_add(struct host_file *self, bool unless_there, struct error *err)
{
    auto_free char *wanted = xstrdup(self->path);
    const char *dot = strrchr(basename(wanted) + 1, '.');
    int stem = (int)(dot ? (size_t)(dot - wanted) : strlen(wanted));
    for (int number = 2; number <= MAX_NAMESAKES; number++) {
        /* An empty file holds the name, since not every file system can rename without replacing. */
        auto_fd int holder =
            openat(self->folder_fd, basename(self->path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (holder >= 0)
            return host_file_replace(self, err);
        if (errno != EEXIST)
            return error_errno(err, "create %s", self->path);
        if (unless_there && is_there(self))
            return 0;
        free(self->path);
        self->path = xasprintf("%.*s-%d%s", stem, wanted, number, wanted + stem);
    }
    return error_set(err, ERR_CONFLICT, "%s has %d namesakes already", wanted, MAX_NAMESAKES);
}

void host_file_close(struct host_file *self)
{
    if (self->draft_name)
        unlinkat(self->folder_fd, self->draft_name, 0);
    fd_close(&self->fd);
    fd_close(&self->folder_fd);
    free(self->draft_name);
    free(self->path);
    *self = HOST_FILE_EMPTY;
}
