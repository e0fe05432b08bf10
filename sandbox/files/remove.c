#include "sandbox/files/remove.h"

#include "base/crypto.h"
#include "sandbox/files/resolve.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* Code that refills a folder as fast as it is emptied must not hold a pool thread for ever. */
#define MAX_STEPS 4000000
#define MAX_REFILLS 4

struct removal {
    int top_fd;
    size_t steps;
    size_t lifted;
};

static int remove_entry(struct removal *self, int folder_fd, const char *name, int depth);

/* Changes the mode through a descriptor, so that a link swapped in is never followed. */
static void unlock_folder(int folder_fd, const char *name)
{
    auto_fd int fd = openat(folder_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || (status.st_mode & S_IRWXU) == S_IRWXU)
        return;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    chmod(path, S_IRWXU);
}

/* Moves a deep folder up to the top one, which bounds both the stack and the open descriptors. */
static int lift(struct removal *self, int folder_fd, const char *name)
{
    char new_name[33];
    random_hex(new_name, sizeof new_name);
    self->lifted++;
    return renameat(folder_fd, name, self->top_fd, new_name);
}

static int empty_folder(struct removal *self, int folder_fd, const char *name, int depth)
{
    auto_fd int fd = open_folder_beneath(folder_fd, name);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return -1;
    int own_fd = take_fd(&fd);
    if (depth == 0)
        self->top_fd = own_fd;
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (remove_entry(self, own_fd, entry->d_name, depth + 1) < 0 && errno != ENOENT)
            result = -1;
    }
    int saved = errno;
    closedir(folder);
    errno = saved;
    return result;
}

static int remove_entry(struct removal *self, int folder_fd, const char *name, int depth)
{
    if (++self->steps > MAX_STEPS) {
        errno = ENOTEMPTY;
        return -1;
    }
    if (refuse_mount_point(folder_fd, name) < 0)
        return -1;
    if (unlinkat(folder_fd, name, 0) == 0)
        return 0;
    if (errno != EISDIR)
        return -1;
    unlock_folder(folder_fd, name);
    if (depth >= FILES_MAX_DEPTH)
        return lift(self, folder_fd, name);
    for (int refills = 0; unlinkat(folder_fd, name, AT_REMOVEDIR) < 0;) {
        if (errno != ENOTEMPTY || refills >= MAX_REFILLS)
            return -1;
        size_t lifted = self->lifted;
        if (empty_folder(self, folder_fd, name, depth) < 0)
            return -1;
        refills += self->lifted == lifted;
    }
    return 0;
}

int remove_tree_at(int folder_fd, const char *name)
{
    struct removal removal = { .top_fd = -1 };
    return remove_entry(&removal, folder_fd, name, 0);
}
