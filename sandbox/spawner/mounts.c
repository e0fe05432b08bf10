#include "sandbox/spawner/mounts.h"

#include "base/cleanup.h"

#include <fcntl.h>

int mount_copy(int folder, const char *path, uint64_t attributes)
{
    auto_fd int tree = open_tree(folder, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
    struct mount_attr change = { .attr_set = attributes, .propagation = MS_PRIVATE };
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0)
        return -1;
    return take_fd(&tree);
}

int mount_new(const char *type, const char *const *options, unsigned attributes)
{
    auto_fd int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", type, 0) < 0)
        return -1;
    for (; options && *options; options += 2)
        if (fsconfig(context, FSCONFIG_SET_STRING, options[0], options[1], 0) < 0)
            return -1;
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, attributes);
}

int mount_attach(int tree, int folder, const char *path)
{
    return move_mount(tree, "", folder, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int mount_bind(int from_folder, const char *from, int to_folder, const char *to, uint64_t attributes)
{
    auto_fd int tree = mount_copy(from_folder, from, attributes);
    return tree < 0 ? -1 : mount_attach(tree, to_folder, to);
}

int mount_make_read_only(int tree)
{
    struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };
    return mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change);
}
