#include "sandbox/spawner/claim.h"

#include "base/cleanup.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define PREFIX "cellblock-spawner-"
#define TRIES 10

static int lock(int parent, const char *name)
{
    auto_fd int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || status.st_uid != geteuid() || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return -1;
    return take_fd(&fd);
}

static void sweep(const char *parent, claim_clear_fn *clear)
{
    DIR *listing = opendir(parent);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        auto_fd int abandoned =
            fnmatch(PREFIX "??????", entry->d_name, 0) == 0 ? lock(dirfd(listing), entry->d_name) : -1;
        if (abandoned >= 0)
            clear(dirfd(listing), entry->d_name);
    }
    closedir(listing);
}

int claim_folder(const char *parent, claim_clear_fn *clear, char *path, size_t path_size)
{
    sweep(parent, clear);
    /* Another spawner's sweep may take the folder before it is locked. */
    for (int i = 0; i < TRIES; i++) {
        if ((size_t)snprintf(path, path_size, "%s/" PREFIX "XXXXXX", parent) >= path_size) {
            errno = ENAMETOOLONG;
            break;
        }
        if (!mkdtemp(path))
            break;
        auto_fd int held = lock(AT_FDCWD, path);
        if (held >= 0 && access(path, F_OK) == 0) {
            take_fd(&held);
            return 0;
        }
    }
    path[0] = '\0';
    return -1;
}
