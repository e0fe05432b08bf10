#include "sandbox/storage/disk_use.h"

#include "base/memory.h"
#include "sandbox/limits/census.h"
#include "sandbox/storage/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#define DISK_SLACK_BYTES                                                                                               \
    (1 << 20) /* Code must be able to run, to delete files from a workspace that is over its limit. */
#define MOST_STRIKES 3
#define RUNAWAY_BYTES (1 << 30) /* More than ordinary writing adds between two looks. */

struct unlinked {
    dev_t device;
    void *seen; /* A search tree of inode numbers: many processes may hold one file. */
    uint64_t bytes;
};

static int compare_inodes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(ino_t));
}

/* A deleted file takes space for as long as it is open. */
static bool add_unlinked(void *arg, int pid, int folder)
{
    (void)pid;
    struct unlinked *unlinked = arg;
    int fd = openat(folder, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        fd_close(&fd);
        return true;
    }
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (fstatat(fd, entry->d_name, &status, 0) < 0 || status.st_nlink > 0 || status.st_dev != unlinked->device ||
            tfind(&status.st_ino, &unlinked->seen, compare_inodes))
            continue;
        tsearch(xmemdup(&status.st_ino, sizeof status.st_ino), &unlinked->seen, compare_inodes);
        unlinked->bytes += (uint64_t)status.st_blocks * 512;
    }
    closedir(listing);
    return true;
}

uint64_t disk_use_of_file_system(int fd)
{
    struct statfs status;
    return fstatfs(fd, &status) < 0 ? 0 : (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
}

uint64_t disk_use_of_folder(int folder, int proc)
{
    struct stat status = { 0 };
    fstat(folder, &status);
    struct unlinked unlinked = { .device = status.st_dev };
    census_each(proc, add_unlinked, &unlinked);
    tdestroy(unlinked.seen, free);
    return walk_size(folder) + unlinked.bytes;
}

bool disk_limit_tolerates(struct disk_limit *self, uint64_t used)
{
    if (used <= self->bytes)
        self->strikes = 0;
    if (used < self->tolerated_bytes)
        self->tolerated_bytes = used;
    return used <= self->bytes + DISK_SLACK_BYTES || used <= self->tolerated_bytes + DISK_SLACK_BYTES;
}

bool disk_limit_strike(struct disk_limit *self, uint64_t used, uint64_t used_after)
{
    bool runaway = used - self->tolerated_bytes > 2 * self->bytes + RUNAWAY_BYTES;
    self->tolerated_bytes = used_after;
    return ++self->strikes < MOST_STRIKES && !runaway;
}
