#include "sandbox/files/resolve.h"

#include "base/memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#define MAX_LINK_HOPS 16
#define MAX_OPEN_ATTEMPTS 64
#define MQUEUE_MAGIC 0x19800202

struct file_root file_root_copy(const struct file_root *root)
{
    struct file_root copy = *root;
    copy.fd = fcntl(root->fd, F_DUPFD_CLOEXEC, 0);
    return copy;
}

int file_root_enter(const struct file_root *root, struct error *err)
{
    if (root->fd < 0)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox's files cannot be reached");
    /* The sandbox's own user has none of root's groups. The bare call changes this thread alone, and root needs no
     * group, so they are never taken back. */
    if (root->uid != geteuid() && syscall(SYS_setgroups, 0, NULL) < 0)
        return error_errno(err, "leave the broker's groups");
    setfsgid(root->gid);
    setfsuid(root->uid);
    /* These calls report no failure, but an impossible id reads the current one back. */
    if ((gid_t)setfsgid((gid_t)-1) != root->gid || (uid_t)setfsuid((uid_t)-1) != root->uid)
        return error_set(err, ERR_INTERNAL, "cannot act on files as user %u", root->uid);
    return 0;
}

void file_root_leave(void)
{
    setfsuid(geteuid());
    setfsgid(getegid());
}

int folder_in_the_way(struct error *err, const char *path)
{
    return error_set_code(err, ERR_INVALID, "is_a_folder", "%.400s is a folder", path);
}

static int outside(struct error *err, const char *path)
{
    return error_set_code(err, ERR_FORBIDDEN, "path_outside_sandbox",
                          "%.400s leads outside the sandbox's writable folders (/workspace, /home/user and /tmp)",
                          path);
}

int path_error(struct error *err, const char *path)
{
    switch (errno) {
    case ENOENT:
        return error_set_code(err, ERR_NOT_FOUND, "file_not_found", "%.400s does not exist", path);
    case EISDIR:
        return folder_in_the_way(err, path);
    case ENOTDIR:
        return error_set_code(err, ERR_INVALID, "not_a_folder", "%.400s: a file stands where a folder is needed", path);
    case EROFS:
        return outside(err, path);
    case EACCES:
    case EPERM:
        return error_set(err, ERR_FORBIDDEN, "%.400s: permission denied", path);
    case EBUSY:
        return error_set(err, ERR_FORBIDDEN, "%.400s is or holds a mount point, which must stay", path);
    case EEXIST:
    case ENOTEMPTY:
        return error_set(err, ERR_CONFLICT, "%.400s: %s", path, strerror(errno));
    case ELOOP:
    case EXDEV:
        return error_set(err, ERR_INVALID, "%.400s leads through a link that cannot be followed", path);
    case ENAMETOOLONG:
    case EINVAL:
        return error_set(err, ERR_INVALID, "%.400s: %s", path, strerror(errno));
    default:
        return error_errno(err, "%.400s", path);
    }
}

static int open_resolving(int folder_fd, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = { .flags = (unsigned)(flags | O_CLOEXEC), .resolve = resolve };
    long fd = -1;
    /* EAGAIN means that a rename anywhere on the host raced with a "..". */
    for (int attempt = 0; attempt < MAX_OPEN_ATTEMPTS; attempt++) {
        fd = syscall(SYS_openat2, folder_fd, path, &how, sizeof how);
        if (fd >= 0 || errno != EAGAIN)
            break;
    }
    return (int)fd;
}

static int open_in_root(const struct file_root *root, const char *absolute, int flags)
{
    return open_resolving(root->fd, absolute, flags, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int open_folder_beneath(int folder_fd, const char *path)
{
    return open_resolving(folder_fd, *path ? path : ".", O_RDONLY | O_DIRECTORY,
                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

int refuse_mount_point(int folder_fd, const char *name)
{
    struct statx status;
    if (statx(folder_fd, name, AT_SYMLINK_NOFOLLOW, 0, &status) < 0 || !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return 0;
    errno = EBUSY;
    return -1;
}

int reopen_for_reading(int fd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/* The kernel's own file systems answer to the broker's privileges and namespaces, not to the sandbox's. */
static bool is_within_reach(int fd, enum file_reach reach)
{
    static const long kernel_types[] = { PROC_SUPER_MAGIC,   SYSFS_MAGIC,         DEVPTS_SUPER_MAGIC,
                                         CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, MQUEUE_MAGIC };
    struct statfs mount;
    if (fstatfs(fd, &mount) < 0 || ((mount.f_flags & ST_RDONLY) && reach == REACH_WRITABLE))
        return false;
    for (size_t i = 0; i < COUNT_OF(kernel_types); i++)
        if (mount.f_type == kernel_types[i])
            return false;
    return true;
}

static char *absolute_path(const char *path)
{
    char *absolute = path[0] == '/' ? xstrdup(path) : xasprintf(FILES_WORKSPACE "/%s", path);
    for (size_t size = strlen(absolute); size > 1 && absolute[size - 1] == '/'; size--)
        absolute[size - 1] = '\0';
    return absolute;
}

int resolve_path(const struct file_root *root, const char *path, enum file_reach reach, int flags, struct error *err)
{
    auto_free char *absolute = absolute_path(path);
    auto_fd int fd = open_in_root(root, absolute, flags);
    if (fd < 0)
        return path_error(err, path);
    if (!is_within_reach(fd, reach))
        return outside(err, path);
    return take_fd(&fd);
}

static int make_child_folder(int parent_fd, const char *name)
{
    if (!is_within_reach(parent_fd, REACH_WRITABLE)) {
        errno = EROFS;
        return -1;
    }
    if (mkdirat(parent_fd, name, 0755) < 0)
        return errno == EEXIST ? 0 : -1;
    return 0;
}

/* Each step resolves from the root again, so that links on the way mean what they mean inside the sandbox. */
static int open_making_folders(const struct file_root *root, char *absolute)
{
    auto_fd int parent_fd = open_in_root(root, "/", O_PATH | O_DIRECTORY);
    int made = 0;
    for (char *name = absolute + 1, *end = name; parent_fd >= 0 && *end; name = end + 1) {
        end = strchrnul(name, '/');
        char separator = *end;
        *end = '\0';
        int fd = open_in_root(root, absolute, O_PATH | O_DIRECTORY);
        if (fd < 0 && errno == ENOENT) {
            if (++made > FILES_MAX_DEPTH)
                errno = ENAMETOOLONG;
            else if (make_child_folder(parent_fd, name) == 0)
                fd = open_in_root(root, absolute, O_PATH | O_DIRECTORY);
        }
        *end = separator;
        fd_close(&parent_fd);
        parent_fd = fd;
    }
    return take_fd(&parent_fd);
}

/* Leaves only the parent's path in `absolute`. */
static int open_place(const struct file_root *root, char *absolute, unsigned flags, struct place *out)
{
    char *slash = strrchr(absolute, '/');
    const char *name = slash + 1;
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
        errno = EISDIR;
        return -1;
    }
    if (snprintf(out->name, sizeof out->name, "%s", name) >= (int)sizeof out->name) {
        errno = ENAMETOOLONG;
        return -1;
    }
    slash[slash == absolute] = '\0';
    out->folder_fd = open_in_root(root, absolute, O_PATH | O_DIRECTORY);
    if (out->folder_fd < 0 && errno == ENOENT && (flags & PLACE_MAKE_PARENTS))
        out->folder_fd = open_making_folders(root, absolute);
    return out->folder_fd < 0 ? -1 : 0;
}

int resolve_place(const struct file_root *root, const char *path, unsigned flags, struct place *out, struct error *err)
{
    auto_free char *absolute = absolute_path(path);
    for (int hop = 0; hop < MAX_LINK_HOPS; hop++) {
        place_close(out);
        if (open_place(root, absolute, flags, out) < 0)
            return path_error(err, path);
        if (!is_within_reach(out->folder_fd, REACH_WRITABLE))
            return outside(err, path);
        if (refuse_mount_point(out->folder_fd, out->name) < 0)
            return path_error(err, path);
        char target[PATH_MAX] = "";
        if (!(flags & PLACE_FOLLOW_LINK) || readlinkat(out->folder_fd, out->name, target, sizeof target - 1) < 0)
            return 0;
        auto_free char *next = target[0] == '/' ? xstrdup(target) : xasprintf("%s/%s", absolute, target);
        free(absolute);
        absolute = absolute_path(next);
    }
    errno = ELOOP;
    return path_error(err, path);
}

void place_close(struct place *self)
{
    fd_close(&self->folder_fd);
}
