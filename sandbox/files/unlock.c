#include "sandbox/files/unlock.h"

#include <fcntl.h>
#include <stdio.h>

int unlocked_open(struct unlocked *self, int folder_fd, const char *name, int flags, mode_t needed)
{
    auto_fd int found = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (found < 0 || fstat(found, &self->status) < 0)
        return -1;
    mode_t mode = self->status.st_mode;
    if (flags & O_DIRECTORY ? !S_ISDIR(mode) : !S_ISREG(mode)) {
        errno = ENOENT;
        return -1;
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", found);
    self->lent = needed & ~mode;
    if (self->lent && chmod(path, mode | needed) < 0)
        self->lent = 0;
    /* A lease that the sandbox holds must not make us wait. */
    self->fd = open(path, flags | O_NONBLOCK | O_CLOEXEC);
    if (self->fd < 0 && errno == EPERM && flags & O_NOATIME)
        self->fd = open(path, (flags & ~O_NOATIME) | O_NONBLOCK | O_CLOEXEC);
    if (self->fd < 0 && self->lent) {
        int cause = errno;
        chmod(path, mode);
        errno = cause;
    }
    return self->fd < 0 ? -1 : 0;
}

void unlocked_close(struct unlocked *self)
{
    int cause = errno;
    struct stat now;
    if (self->fd >= 0 && self->lent && fstat(self->fd, &now) == 0)
        fchmod(self->fd, now.st_mode & ~self->lent);
    fd_close(&self->fd);
    errno = cause;
}
