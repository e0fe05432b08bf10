#include "sandbox/files/draft.h"

#include "base/crypto.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void choose_name(struct draft *self)
{
    char suffix[17];
    random_hex(suffix, sizeof suffix);
    snprintf(self->name, sizeof self->name, "%s%s", self->replaces ? REPLACEMENT_NAME_PREFIX : UPLOAD_NAME_PREFIX,
             suffix);
}

int draft_open(struct draft *self, const struct file_root *root, const char *path, mode_t mode, struct error *err)
{
    if (!*path || path[strlen(path) - 1] == '/')
        return error_set_code(err, ERR_INVALID, "is_a_folder", "the path \"%.400s\" lacks a file name", path);
    if (resolve_place(root, path, PLACE_MAKE_PARENTS | PLACE_FOLLOW_LINK, &self->place, err) < 0)
        return -1;
    struct stat old;
    self->replaces = fstatat(self->place.folder_fd, self->place.name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (self->replaces && S_ISDIR(old.st_mode))
        return folder_in_the_way(err, path);
    self->mode = mode != 0 ? mode : self->replaces && S_ISREG(old.st_mode) ? old.st_mode & 0777 : 0644;

    /* A file without a name leaves nothing behind even if the broker is killed. */
    self->fd = openat(self->place.folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (self->fd < 0 && errno == EOPNOTSUPP) {
        choose_name(self);
        self->fd = openat(self->place.folder_fd, self->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    }
    return self->fd < 0 ? path_error(err, path) : 0;
}

int draft_publish(struct draft *self, const char *path, struct error *err)
{
    if (!self->name[0]) {
        char own_path[32];
        snprintf(own_path, sizeof own_path, "/proc/self/fd/%d", self->fd);
        choose_name(self);
        if (linkat(AT_FDCWD, own_path, self->place.folder_fd, self->name, AT_SYMLINK_FOLLOW) < 0)
            return path_error(err, path);
    }
    if (fchmod(self->fd, self->mode) < 0)
        return path_error(err, path);
    /* A script that is still open for writing cannot be executed. */
    if (close(take_fd(&self->fd)) < 0 ||
        renameat(self->place.folder_fd, self->name, self->place.folder_fd, self->place.name) < 0)
        return path_error(err, path);
    self->name[0] = '\0';
    return 0;
}

void draft_close(struct draft *self)
{
    if (self->name[0])
        unlinkat(self->place.folder_fd, self->name, 0);
    self->name[0] = '\0';
    fd_close(&self->fd);
    place_close(&self->place);
}
