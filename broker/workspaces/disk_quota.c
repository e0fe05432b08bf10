#include "broker/workspaces/disk_quota.h"

#include "base/cleanup.h"
#include "sandbox/files/resolve.h"

#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <linux/dqblk_xfs.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/quota.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <uuid/uuid.h>

/* Ours are drawn from the 2^30 ids that start here, far above those that people choose. */
#define FIRST_PROJECT (1U << 30)
#define PROJECT_DRAWS 8
#define BYTES_PER_FILE 4096 /* Empty files are bounded too. */
#define QUOTA_BLOCK_BYTES 512
#define NO_LIMIT 0

/* Fails if the folder holds anything, since that would escape the count. */
static bool clear_place(int parent, const char *name)
{
    return unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

static bool ask_about_project(int fd, unsigned command, uint32_t project, void *data)
{
    return syscall(SYS_quotactl_fd, fd, QCMD(command, PRJQUOTA), project, data) == 0;
}

static bool enforces_projects(int fd)
{
    struct fs_quota_statv state = { .qs_version = FS_QSTATV_VERSION1 };
    return ask_about_project(fd, Q_XGETQSTATV, 0, &state) && (state.qs_flags & FS_QUOTA_PDQ_ENFD);
}

static bool limit_project(int fd, uint32_t project, uint64_t bytes)
{
    struct fs_disk_quota quota = { .d_version = FS_DQUOT_VERSION,
                                   .d_flags = FS_PROJ_QUOTA,
                                   .d_fieldmask = FS_DQ_BHARD | FS_DQ_IHARD,
                                   .d_id = project,
                                   .d_blk_hardlimit = bytes / QUOTA_BLOCK_BYTES,
                                   .d_ino_hardlimit = bytes / BYTES_PER_FILE };
    return ask_about_project(fd, Q_XSETQLIM, project, &quota);
}

/* 0 if the folder has none of ours. */
static uint32_t own_project_of(int fd)
{
    struct fsxattr tag;
    bool is_ours = ioctl(fd, FS_IOC_FSGETXATTR, &tag) == 0 && tag.fsx_projid / FIRST_PROJECT == 1 &&
                   (tag.fsx_xflags & FS_XFLAG_PROJINHERIT);
    return is_ours ? tag.fsx_projid : 0;
}

static uint32_t own_project_at(int parent, const char *name)
{
    auto_fd int fd = open_folder_beneath(parent, name);
    return own_project_of(fd);
}

/* 0 if there is none to be had, as for any user but root. */
static uint32_t unused_project(int fd)
{
    uint32_t random;
    for (int i = 0; i < PROJECT_DRAWS && getrandom(&random, sizeof random, 0) == sizeof random; i++) {
        uint32_t project = FIRST_PROJECT + random % FIRST_PROJECT;
        struct fs_disk_quota quota;
        if (ask_about_project(fd, Q_XGETQUOTA, project, &quota) ? !quota.d_icount && !quota.d_blk_hardlimit
                                                                : errno == ENOENT)
            return project;
    }
    return 0;
}

static int make_project(int parent, const char *name)
{
    struct fsxattr tag;
    uint32_t project = unused_project(parent);
    if (!project || !clear_place(parent, name) || mkdirat(parent, name, 0755) < 0)
        return -1;
    auto_fd int fd = open_folder_beneath(parent, name);
    if (fd < 0 || ioctl(fd, FS_IOC_FSGETXATTR, &tag) < 0)
        return -1;
    tag.fsx_projid = project;
    tag.fsx_xflags |= FS_XFLAG_PROJINHERIT;
    return ioctl(fd, FS_IOC_FSSETXATTR, &tag);
}

/* Projects do not nest, so one of ours would take the folder out of the operator's. */
static bool is_in_a_project(int fd)
{
    struct fsxattr tag;
    return ioctl(fd, FS_IOC_FSGETXATTR, &tag) < 0 || tag.fsx_projid != 0;
}

static bool prepare_project(int parent, const char *name)
{
    return enforces_projects(parent) && !is_in_a_project(parent) &&
           (own_project_at(parent, name) || make_project(parent, name) == 0);
}

/* Only root may ask about a rescan. Btrfs stops counting once it finds its counts inconsistent. */
static bool enforces_qgroups(int fd)
{
    struct btrfs_ioctl_quota_rescan_args rescan = { 0 };
    struct btrfs_ioctl_fs_info_args about = { 0 };
    if (ioctl(fd, BTRFS_IOC_QUOTA_RESCAN_STATUS, &rescan) < 0 || ioctl(fd, BTRFS_IOC_FS_INFO, &about) < 0)
        return false;
    char id[UUID_STR_LEN], path[128], inconsistent;
    uuid_unparse_lower(about.fsid, id);
    snprintf(path, sizeof path, "/sys/fs/btrfs/%s/qgroups/inconsistent", id);
    auto_fd int flag = open(path, O_RDONLY | O_CLOEXEC);
    return flag >= 0 && read(flag, &inconsistent, 1) == 1 && inconsistent == '0';
}

/* On any other folder, the limit would be that of the subvolume around it. */
static bool is_subvolume(int parent, const char *name)
{
    struct stat status;
    return fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_ino == BTRFS_FIRST_FREE_OBJECTID;
}

static int make_subvolume(int parent, const char *name)
{
    struct btrfs_ioctl_vol_args volume = { 0 };
    snprintf(volume.name, sizeof volume.name, "%s", name);
    return clear_place(parent, name) ? ioctl(parent, BTRFS_IOC_SUBVOL_CREATE, &volume) : -1;
}

static bool prepare_subvolume(int parent, const char *name)
{
    return enforces_qgroups(parent) && (is_subvolume(parent, name) || make_subvolume(parent, name) == 0);
}

static bool is_on_btrfs(int fd)
{
    struct statfs status;
    return fstatfs(fd, &status) == 0 && status.f_type == BTRFS_SUPER_MAGIC;
}

int disk_quota_open(int parent, const char *name)
{
    if (!(is_on_btrfs(parent) ? prepare_subvolume(parent, name) : prepare_project(parent, name)))
        return -1;
    auto_fd int fd = open_folder_beneath(parent, name);
    return fd >= 0 && disk_quota_set(fd, NO_LIMIT) ? take_fd(&fd) : -1;
}

bool disk_quota_set(int fd, uint64_t bytes)
{
    if (!is_on_btrfs(fd)) {
        uint32_t project = own_project_of(fd);
        return project && limit_project(fd, project, bytes);
    }
    struct btrfs_ioctl_qgroup_limit_args limit = { .lim = { .flags = BTRFS_QGROUP_LIMIT_MAX_RFER,
                                                            .max_rfer = bytes == NO_LIMIT ? UINT64_MAX : bytes } };
    return ioctl(fd, BTRFS_IOC_QGROUP_LIMIT, &limit) == 0;
}

void disk_quota_forget(int parent, const char *name)
{
    uint32_t project = is_in_a_project(parent) ? 0 : own_project_at(parent, name);
    if (project)
        limit_project(parent, project, NO_LIMIT);
}
