#include "sandbox/spawner/sources.h"

#include "sandbox/spawner/identity.h"
#include "sandbox/spawner/mounts.h"
#include "sandbox/spawner/own_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* Each is shown if the host has it. Packages keep generated parts of their runtimes in those under /var. */
static const char *const base_system[] = {
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/var/cache/fontconfig",
    "/var/lib/texmf",
    "/var/lib/ghc",
    "/var/lib/ghostscript",
};

static int add_base(struct sources *self, const char *path, struct error *err)
{
    struct source source = { .inside_path = path, .tree = -1 };
    if (readlink(path, source.link, sizeof source.link - 1) < 0) {
        if (errno != EINVAL)
            return 0;
        source.tree = mount_copy(AT_FDCWD, path, MOUNT_READ_ONLY);
        if (source.tree < 0)
            return step_failed(err, STEP_MOUNT, "mount %s", path);
    }
    self->items[self->count++] = source;
    return 0;
}

/* A root broker's jail is a stranger to every host file. What is closed to strangers at its very top would be of
 * no use mounted, so its owner's files are shown as the jail's own. A build's sources, such as an image's blobs, are
 * often closed only further in. */
static int lend(int tree, const struct stat *status, const struct order *order, struct error *err)
{
    mode_t needed = S_ISDIR(status->st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    bool is_open = (status->st_mode & needed) == needed;
    if (!order->site->host.separate_users || (is_open && !order->plan.builds_environment))
        return 0;
    uint32_t id = order->site->host.uid + order->plan.slot;
    auto_fd int user_namespace =
        identity_new_namespace(&(struct id_map){ status->st_uid, status->st_gid, id, id, 1 }, err);
    if (user_namespace < 0)
        return -1;
    struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)user_namespace };
    if (mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change) < 0 && !is_open)
        return error_set_code(err, ERR_INVALID, "bad_mount", "only its owner may read it: run chmod -R o+rX on it");
    return 0;
}

static int add_mount(struct sources *self, const char *host_path, const char *inside_path, const struct order *order,
                     struct error *err)
{
    auto_free char *path = own_files_path(order->site, host_path);
    auto_fd int tree = mount_copy(AT_FDCWD, path, MOUNT_READ_ONLY);
    struct stat status;
    if (tree < 0 || fstat(tree, &status) < 0)
        return error_set_code(err, ERR_INVALID, "bad_mount", "cannot mount %s: %s", host_path, strerror(errno));
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_set_code(err, ERR_INVALID, "bad_mount", "cannot mount %s: it is not a file or folder", host_path);
    if (lend(tree, &status, order, err) < 0)
        return error_wrap(err, "cannot mount %s", host_path);
    if (strcmp(inside_path, SANDBOX_IMAGE) == 0)
        self->image = take_fd(&tree);
    else
        self->items[self->count++] = (struct source){ .inside_path = inside_path, .tree = take_fd(&tree) };
    return 0;
}

static bool has_image(const struct order *order)
{
    for (char **pair = order->parcel.lists[BUILD_MOUNTS]; *pair; pair += 2)
        if (strcmp(pair[1], SANDBOX_IMAGE) == 0)
            return true;
    return false;
}

int sources_open(struct sources *self, const struct order *order, int workspace_folder, struct error *err)
{
    self->count = 0;
    self->image = self->workspace = self->proc = -1;
    for (size_t i = 0; i < COUNT_OF(base_system) && !has_image(order); i++)
        if (add_base(self, base_system[i], err) < 0)
            return -1;
    if (add_mount(self, order->site->plan.libexec, SANDBOX_LIBEXEC, order, err) < 0)
        return -1;
    for (char **pair = order->parcel.lists[BUILD_MOUNTS]; *pair; pair += 2)
        if (add_mount(self, pair[0], pair[1], order, err) < 0)
            return -1;
    if (workspace_folder >= 0 && (self->workspace = mount_copy(workspace_folder, "", MOUNT_WRITABLE)) < 0)
        return step_failed(err, STEP_MOUNT, "mount the workspace");
    if (order->plan.is_template && (self->proc = mount_copy(AT_FDCWD, "/proc", MOUNT_WRITABLE)) < 0)
        return step_failed(err, STEP_MOUNT_PROC, "mount /proc");
    return 0;
}

void sources_close(struct sources *self)
{
    while (self->count > 0)
        fd_close(&self->items[--self->count].tree);
    fd_close(&self->image);
    fd_close(&self->workspace);
    fd_close(&self->proc);
}
