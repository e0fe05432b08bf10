#include "sandbox/files/stamp.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/statfs.h>
#include <time.h>

#define SECOND_NS 1000000000LL

/* Wraps for the far dates that code can set, which is harmless in a comparison. */
static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

static int64_t file_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return nanoseconds(now);
}

static void settle_at(struct file_stamp *self, int64_t now_ns)
{
    /* Some file systems keep whole seconds. */
    int64_t margin_ns = self->changed_ns % SECOND_NS == 0 ? 2 * SECOND_NS : 0;
    if (self->changed_ns + margin_ns >= now_ns || self->accessed_ns >= now_ns)
        *self = (struct file_stamp){ 0 };
}

/* Linux grants a read lease only while nobody has the file open or mapped for writing. */
static bool has_no_writer(int fd)
{
    /* A writer that comes in this moment would raise SIGIO, which kills. SIGURG is ignored. */
    return fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0 &&
           fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
}

bool stamp_needs_access_time(int folder_fd)
{
    struct statfs mount;
    return fstatfs(folder_fd, &mount) < 0 || mount.f_type == TMPFS_MAGIC;
}

struct file_stamp stamp_of(const struct stat *status, bool with_access_time)
{
    return (struct file_stamp){ status->st_ino, nanoseconds(status->st_ctim),
                                with_access_time ? nanoseconds(status->st_atim) : INT64_MIN };
}

void stamp_settle(struct file_stamp *self)
{
    settle_at(self, file_clock_ns());
}

int stamp_take(struct file_stamp *self, int fd, bool with_access_time, struct stat *status)
{
    int64_t now_ns = file_clock_ns();
    bool quiet = has_no_writer(fd);
    if (fstat(fd, status) < 0)
        return -1;
    *self = quiet ? stamp_of(status, with_access_time) : (struct file_stamp){ 0 };
    settle_at(self, now_ns);
    return 0;
}

bool stamp_matches(const struct file_stamp *self, const struct stat *status)
{
    return self->inode != 0 && self->inode == status->st_ino && self->changed_ns == nanoseconds(status->st_ctim) &&
           (self->accessed_ns == INT64_MIN || self->accessed_ns == nanoseconds(status->st_atim));
}
