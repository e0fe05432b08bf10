#include "sandbox/storage/walk.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define OPEN_LEVELS 64 /* Deeper folders are closed on the way down, and found again through "..". */
#define BLOCK_BYTES 4096

/* A folder is visited after its content. */
typedef void visit_fn(void *arg, int parent, const char *name, const struct stat *status);

struct level {
    struct level *above;
    size_t depth;
    int fd;
    struct stat status;
    struct buffer folders; /* Names with their NULs. */
    size_t next;           /* The offset of the one to enter next, or being walked. */
};

struct owner {
    uid_t uid;
    gid_t gid;
    int failure;
};

static void list_level(struct level *level, visit_fn *visit, void *arg)
{
    int fd = openat(level->fd, ".", FOLDER_FLAGS);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        fd_close(&fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        struct stat status;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(status.st_mode))
            buffer_append(&level->folders, name, strlen(name) + 1);
        else
            visit(arg, fd, name, &status);
    }
    closedir(listing);
}

static struct level *descend(struct level *above, int parent, const char *name, visit_fn *visit, void *arg)
{
    auto_fd int fd = openat(parent, name, FOLDER_FLAGS);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return NULL;
    struct level *level = xnew(struct level);
    *level =
        (struct level){ .above = above, .depth = above ? above->depth + 1 : 0, .fd = take_fd(&fd), .status = status };
    if (above && above->depth >= OPEN_LEVELS)
        fd_close(&above->fd);
    list_level(level, visit, arg);
    return level;
}

/* A folder that was moved meanwhile stays closed, which skips the rest of it. */
static void reopen_above(const struct level *level)
{
    struct level *above = level->above;
    struct stat status;
    above->fd = openat(level->fd, "..", FOLDER_FLAGS);
    if (fstat(above->fd, &status) < 0 || status.st_ino != above->status.st_ino || status.st_dev != above->status.st_dev)
        fd_close(&above->fd);
}

static struct level *ascend(struct level *level, visit_fn *visit, void *arg)
{
    struct level *above = level->above;
    if (above) {
        if (above->fd < 0)
            reopen_above(level);
        const char *name = above->folders.data + above->next;
        visit(arg, above->fd, name, &level->status);
        above->next += strlen(name) + 1;
    }
    fd_close(&level->fd);
    buffer_free(&level->folders);
    free(level);
    return above;
}

/* For a caller without CAP_DAC_OVERRIDE. Through a descriptor, since chmod follows a link. */
static void unlock_folder(int parent, const char *name)
{
    if (faccessat(parent, name, R_OK | W_OK | X_OK, AT_EACCESS) == 0)
        return;
    auto_fd int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    auto_free char *path = xasprintf("/proc/self/fd/%d", fd);
    chmod(path, S_IRWXU);
}

static void walk(int parent, const char *name, bool unlock, visit_fn *visit, void *arg)
{
    if (unlock)
        unlock_folder(parent, name);
    struct level *level = descend(NULL, parent, name, visit, arg);
    while (level) {
        if (level->next == level->folders.size) {
            level = ascend(level, visit, arg);
            continue;
        }
        const char *next = level->folders.data + level->next;
        if (unlock)
            unlock_folder(level->fd, next);
        struct level *below = descend(level, level->fd, next, visit, arg);
        if (below)
            level = below;
        else
            level->next += strlen(next) + 1;
    }
}

static void remove_entry(void *arg, int parent, const char *name, const struct stat *status)
{
    (void)arg;
    unlinkat(parent, name, S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0);
}

void walk_remove(int parent, const char *name)
{
    walk(parent, name, true, remove_entry, NULL);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void chown_entry(void *arg, int parent, const char *name, const struct stat *status)
{
    struct owner *owner = arg;
    if ((status->st_uid != owner->uid || status->st_gid != owner->gid) &&
        fchownat(parent, name, owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW) < 0)
        owner->failure = errno;
}

int walk_chown(int folder, uid_t uid, gid_t gid)
{
    struct owner owner = { uid, gid, 0 };
    if (fchown(folder, uid, gid) < 0)
        return -1;
    walk(folder, ".", false, chown_entry, &owner);
    errno = owner.failure;
    return owner.failure ? -1 : 0;
}

static void add_size(void *arg, int parent, const char *name, const struct stat *status)
{
    (void)parent, (void)name;
    uint64_t bytes = (uint64_t)status->st_blocks * 512;
    if (!S_ISDIR(status->st_mode) && status->st_nlink > 1)
        bytes /= status->st_nlink;
    *(uint64_t *)arg += bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
}

uint64_t walk_size(int folder)
{
    uint64_t bytes = 0;
    walk(folder, ".", false, add_size, &bytes);
    return bytes;
}
