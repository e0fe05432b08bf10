#include "sandbox/spawner/root.h"

#include "base/memory.h"
#include "sandbox/spawner/mounts.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Only an attached mount can be copied from or mounted on, so some wait beneath the old root, and go with it. Any
 * folders would do, since every source is detached already. */
#define ROOT_SITE "/dev"
#define SCRATCH_SITE "/usr"
#define ETC_SITE "/etc"
#define IMAGE_SITE "/tmp"

#define BYTES_PER_INODE 4096
#define FEWEST_INODES 1024

static const char *const skeleton[] = {
    "dev", "etc", "proc", "tmp", "var", "var/tmp", "run", "run/cellblock", "home", "home/user", "workspace", "root",
};

/* What of the shared /etc describes the jail, and so replaces an image's. */
static const char *const own_etc[] = { "passwd",      "group", "hostname",  "hosts",
                                       "resolv.conf", "mtab",  "cellblock", "cellblock-wire-version",
                                       "gitconfig" };

/* Folders of the one tmpfs, which so share its cap. */
static const struct {
    const char *name, *path;
    mode_t mode;
} scratch_folders[] = {
    { "tmp", "tmp", 01777 },          { "var-tmp", "var/tmp", 01777 },    { "shm", "dev/shm", 01777 },
    { "run", "run/cellblock", 0700 }, { "workspace", "workspace", 0755 },
};

static bool is_under(const char *path, const char *folder)
{
    return strncmp(path, folder, strlen(folder)) == 0 && path[strlen(folder)] == '/';
}

static int open_inside(int root, const char *path, uint64_t resolve)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | resolve };
    int fd;
    /* A mount or rename anywhere on the host interrupts a confined lookup of "..". */
    do
        fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    return fd;
}

/* Opens `path`, creating what is missing of it. */
static int make_mount_point(int root, const char *path, bool folder)
{
    /* Links in a lasting workspace were made by untrusted code. */
    uint64_t resolve = is_under(path, SANDBOX_WORKSPACE) || is_under(path, SANDBOX_HOME) ? RESOLVE_NO_SYMLINKS : 0;
    auto_free char *partial = xstrdup(path);
    auto_fd int parent = open_inside(root, "/", 0);
    for (char *name = partial + 1, *end; parent >= 0; name = end + 1) {
        end = strchrnul(name, '/');
        bool last = *end == '\0';
        *end = '\0';
        int next = open_inside(root, partial, resolve);
        if (next < 0 && errno == ENOENT &&
            (last && !folder ? mknodat(parent, name, S_IFREG | 0644, 0) : mkdirat(parent, name, 0755)) == 0)
            next = open_inside(root, partial, resolve);
        if (last)
            return next;
        *end = '/';
        fd_close(&parent);
        parent = next;
    }
    return -1;
}

static int place(int root, const struct source *source, struct error *err)
{
    if (source->tree < 0) {
        /* Only the links at the top lead into what is shown. */
        bool at_top = !strchr(source->inside_path + 1, '/');
        return at_top && symlinkat(source->link, root, source->inside_path + 1) < 0
                   ? error_errno(err, "link %s", source->inside_path)
                   : 0;
    }
    struct stat status;
    auto_fd int point =
        fstat(source->tree, &status) < 0 ? -1 : make_mount_point(root, source->inside_path, S_ISDIR(status.st_mode));
    if (point < 0 || mount_attach(source->tree, point, "") < 0)
        return error_set_code(err, ERR_INVALID, "bad_mount", "cannot mount at %s in the sandbox: %s",
                              source->inside_path, strerror(errno));
    return 0;
}

static int64_t scratch_bytes(const struct build_plan *plan)
{
    /* With the workspace on disk, the disk limit may pass the memory limit: a full /tmp must leave room to run. */
    int64_t disk = plan->limits.disk_mb * MIB, half_of_memory = plan->limits.memory_mb * MIB / 2;
    return plan->workspace == WORKSPACE_IN_MEMORY || disk < half_of_memory ? disk : half_of_memory;
}

static int mount_scratch(int root, const struct build_plan *plan, int workspace, struct error *err)
{
    int64_t bytes = scratch_bytes(plan);
    auto_free char *size = xasprintf("%" PRId64, bytes);
    auto_free char *inodes = xasprintf("%" PRId64, bytes / BYTES_PER_INODE + FEWEST_INODES);
    /* The access time is the only trace that a write through a mapping leaves here: see files/stamp.h. */
    auto_fd int scratch = mount_new("tmpfs", (const char *[]){ "size", size, "nr_inodes", inodes, NULL },
                                    MOUNT_WRITABLE | MOUNT_ATTR_STRICTATIME);
    if (scratch < 0 || mount_attach(scratch, AT_FDCWD, SCRATCH_SITE) < 0)
        return step_failed(err, STEP_MOUNT, "mount the scratch space");
    for (size_t i = 0; i < COUNT_OF(scratch_folders); i++) {
        const char *name = scratch_folders[i].name, *path = scratch_folders[i].path;
        bool on_disk = workspace >= 0 && strcmp(name, "workspace") == 0;
        if (mkdirat(scratch, name, 0) < 0 || fchmodat(scratch, name, scratch_folders[i].mode, 0) < 0 ||
            (on_disk ? mount_attach(workspace, root, path) : mount_bind(scratch, name, root, path, 0)) < 0)
            return step_failed(err, STEP_MOUNT, "mount /%s", path);
    }
    return 0;
}

static int mirror_entry(int from, const struct dirent *entry, int to)
{
    const char *name = entry->d_name;
    char target[PATH_MAX] = "";
    if (entry->d_type == DT_LNK)
        return readlinkat(from, name, target, sizeof target - 1) < 0 ? -1 : symlinkat(target, to, name);
    if ((entry->d_type == DT_DIR ? mkdirat(to, name, 0755) : mknodat(to, name, S_IFREG | 0644, 0)) < 0)
        return -1;
    return mount_bind(from, name, to, name, 0);
}

static bool is_dots(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static bool is_own_etc(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(own_etc); i++)
        if (strcmp(name, own_etc[i]) == 0)
            return true;
    return false;
}

/* The shared /etc has no room for a new mount point, so a jail that needs one gets its entries one by one. */
static int mount_etc(int root, int shared, const struct sources *sources)
{
    bool needs_room = sources->image >= 0;
    for (size_t i = 0; i < sources->count; i++) {
        const char *path = sources->items[i].inside_path;
        needs_room |= is_under(path, "/etc") && faccessat(shared, path + strlen("/etc/"), F_OK, 0) < 0;
    }
    if (!needs_room)
        return mount_attach(shared, root, "etc");
    auto_fd int etc = openat(root, "etc", O_PATH | O_CLOEXEC);
    DIR *listing = mount_attach(shared, AT_FDCWD, ETC_SITE) < 0 ? NULL : opendir(ETC_SITE);
    if (!listing)
        return -1;
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
        if (sources->image >= 0 ? is_own_etc(entry->d_name) : !is_dots(entry->d_name))
            result = mirror_entry(shared, entry, etc);
    closedir(listing);
    return result;
}

static int mount_etc_and_dev(int root, const struct order *order, const struct sources *sources, struct error *err)
{
    static const char *const terminal_options[] = { "mode", "620", "ptmxmode", "666", "max", "64", NULL };
    if (mount_etc(root, order->etc, sources) < 0 || mount_attach(order->dev, root, "dev") < 0)
        return step_failed(err, STEP_MOUNT, "mount /etc and /dev");
    auto_fd int terminals = mount_new("devpts", terminal_options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    if (terminals < 0 || mount_attach(terminals, root, "dev/pts") < 0)
        return step_failed(err, STEP_MOUNT, "mount /dev/pts");
    if (!order->plan.confinement.forbid_exec)
        return 0;
    auto_fd int marks = mount_new("tmpfs", NULL, MOUNT_WRITABLE);
    if (marks < 0 || mount_attach(marks, root, &FORBID_EXEC_FOLDER[1]) < 0 ||
        mknodat(root, &FORBID_EXEC_MARKER[1], S_IFREG | 0444, 0) < 0 || mount_make_read_only(marks) < 0)
        return error_errno(err, "create " FORBID_EXEC_MARKER);
    return 0;
}

/* The kernel allows a new /proc only while a whole one is in view, so this comes before the old root goes. */
static int mount_proc(int root, int given, struct writable_proc *out, struct error *err)
{
    static const char *const read_only[] = { "sys", "sysrq-trigger", "irq", "bus" };
    static const char *const hidden[] = { "keys", "timer_list" };
    int proc = out->top = given < 0 ? mount_new("proc", NULL, MOUNT_WRITABLE | MOUNT_ATTR_NOEXEC) : given;
    if (proc < 0 || mount_attach(proc, root, "proc") < 0)
        return step_failed(err, STEP_MOUNT_PROC, "mount /proc");
    out->settings = openat(proc, "sys", O_PATH | O_CLOEXEC);
    if (out->settings < 0)
        return error_errno(err, "open /proc/sys");
    for (size_t i = 0; i < COUNT_OF(read_only); i++)
        if (mount_bind(proc, read_only[i], proc, read_only[i], MOUNT_READ_ONLY) < 0 && errno != ENOENT)
            return error_errno(err, "protect /proc/%s", read_only[i]);
    for (size_t i = 0; i < COUNT_OF(hidden); i++)
        if (faccessat(proc, hidden[i], F_OK, 0) == 0 && mount_bind(root, "dev/null", proc, hidden[i], 0) < 0)
            return error_errno(err, "hide /proc/%s", hidden[i]);
    return 0;
}

/* The home folder is a view of the workspace with what is mounted in it, so it comes between the two rounds. */
static int place_sources(int root, const struct sources *sources, struct error *err)
{
    for (size_t i = 0; i < sources->count; i++)
        if (!is_under(sources->items[i].inside_path, SANDBOX_HOME) && place(root, &sources->items[i], err) < 0)
            return -1;
    if (mount_bind(root, &SANDBOX_WORKSPACE[1], root, &SANDBOX_HOME[1], 0) < 0)
        return step_failed(err, STEP_MOUNT, "mount " SANDBOX_HOME);
    for (size_t i = 0; i < sources->count; i++)
        if (is_under(sources->items[i].inside_path, SANDBOX_HOME) && place(root, &sources->items[i], err) < 0)
            return -1;
    return 0;
}

/* Shows each entry of the image's folder `name` that the jail's lacks. A folder that both have is filled in the same
 * way, unless something is mounted on it, so the depth is that of the jail's own mount points. */
static int fill_from_image(int image, int jail, const char *name, dev_t root_device)
{
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    auto_fd int to = openat(jail, name, flags);
    int from = to < 0 ? -1 : openat(image, name, flags);
    DIR *listing = from < 0 ? NULL : fdopendir(from);
    if (!listing)
        return -1;
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        struct stat own;
        if (is_dots(entry->d_name))
            continue;
        if (fstatat(to, entry->d_name, &own, AT_SYMLINK_NOFOLLOW) < 0)
            result = mirror_entry(from, entry, to);
        else if (entry->d_type == DT_DIR && S_ISDIR(own.st_mode) && own.st_dev == root_device)
            result = fill_from_image(from, to, entry->d_name, root_device);
    }
    closedir(listing);
    return result;
}

/* Last, so that nothing of ours is ever mounted through one of the image's links. */
static int mount_image(int root, int image, struct error *err)
{
    struct stat status;
    if (fstat(root, &status) < 0 || mount_attach(image, AT_FDCWD, IMAGE_SITE) < 0 ||
        fill_from_image(image, root, ".", status.st_dev) < 0)
        return error_errno(err, "mount the image");
    return 0;
}

static int show_workspace_as_environment(int root, struct error *err)
{
    auto_fd int point = make_mount_point(root, SANDBOX_ENVIRONMENT, true);
    if (point < 0 || mount_bind(root, &SANDBOX_WORKSPACE[1], point, "", 0) < 0)
        return step_failed(err, STEP_MOUNT, "mount " SANDBOX_ENVIRONMENT);
    return 0;
}

int root_enter(const struct order *order, const struct sources *sources, struct writable_proc *proc, struct error *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return step_failed(err, STEP_MOUNT, "stop mount propagation");
    auto_fd int root = mount_new("tmpfs", (const char *[]){ "mode", "755", NULL }, MOUNT_WRITABLE);
    if (root < 0 || mount_attach(root, AT_FDCWD, ROOT_SITE) < 0)
        return step_failed(err, STEP_MOUNT, "mount the root");
    for (size_t i = 0; i < COUNT_OF(skeleton); i++)
        if (mkdirat(root, skeleton[i], 0755) < 0)
            return error_errno(err, "create /%s", skeleton[i]);
    if (mount_etc_and_dev(root, order, sources, err) < 0 ||
        mount_scratch(root, &order->plan, sources->workspace, err) < 0 || place_sources(root, sources, err) < 0 ||
        mount_proc(root, sources->proc, proc, err) < 0)
        return -1;
    if ((order->plan.builds_environment && show_workspace_as_environment(root, err) < 0) ||
        (sources->image >= 0 && mount_image(root, sources->image, err) < 0))
        return -1;
    /* A cold kernel can start programs until it locks itself. With ptrace refused, writing to /proc/PID/mem is the one
     * way left for other code to steer it meanwhile. */
    if (order->plan.confinement.forbid_exec && mount_bind(proc->top, "", root, "proc", MOUNT_READ_ONLY) < 0)
        return error_errno(err, "protect /proc");
    /* This leaves the old root on top of the new one, from where it is detached. */
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return step_failed(err, STEP_MOUNT, "pivot to the new root");
    if (mount_make_read_only(root) < 0)
        return error_errno(err, "make the root read-only");
    return 0;
}
