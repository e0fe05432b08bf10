#include "sandbox/spawner/identity.h"

#include "base/memory.h"
#include "sandbox/limits/kernel_file.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Above the ranges that useradd and systemd hand out, and below 2^31, which some programs take for negative. */
#define DEFAULT_FIRST_UID 0x70000000U
#define MOST_RANGES 4096
#define LOCK_FILE "/run/cellblock-uids.lock"

struct span {
    uint64_t first, end;
};

/* The longest run of uids that exists here: all of them, unless we are in a container. */
static struct span mapped_uids(void)
{
    char text[4096];
    kernel_file_read(AT_FDCWD, "/proc/self/uid_map", text, sizeof text);
    struct span longest = { 0 };
    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        uint64_t first = strtoull(line, &line, 10);
        strtoull(line, &line, 10);
        uint64_t count = strtoull(line, NULL, 10);
        if (count > longest.end - longest.first)
            longest = (struct span){ first, first + count };
    }
    return longest;
}

/* Each broker locks the bytes of one file whose offsets are its ids. The lock lasts as long as our forks. */
static int reserve_range(uint64_t first, uint64_t end, struct host *host, struct error *err)
{
    auto_fd int locks = open(LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (locks < 0)
        return error_errno(err, "open " LOCK_FILE ", where brokers that run as root share out uids");
    for (int i = 0; i < MOST_RANGES && first + SLOT_COUNT <= end; i++, first += SLOT_COUNT) {
        struct flock range = { .l_type = F_WRLCK, .l_start = (off_t)first, .l_len = SLOT_COUNT };
        if (fcntl(locks, F_OFD_SETLK, &range) == 0) {
            host->uid = host->gid = (uint32_t)first;
            take_fd(&locks);
            return 0;
        }
    }
    return error_set(err, ERR_UNAVAILABLE,
                     "no range of %d uids is free: set confinement.first_uid, or run as an ordinary user", SLOT_COUNT);
}

int identity_choose(const struct spawner_plan *plan, struct host *host, struct error *err)
{
    struct span mapped = mapped_uids();
    /* The root of a one-id namespace is an ordinary user outside it. */
    host->separate_users = geteuid() == 0 && mapped.end - mapped.first > 1;
    host->uid = geteuid();
    host->gid = getegid();
    if (!host->separate_users)
        return 0;
    uint64_t first = plan->first_uid;
    if (first == 0)
        first = mapped.end > DEFAULT_FIRST_UID + SLOT_COUNT ? DEFAULT_FIRST_UID : mapped.first + SLOT_COUNT;
    return reserve_range(first, mapped.end, host, err);
}

static int write_maps(int process, const struct id_map *map, struct error *err)
{
    if (kernel_file_write(process, "uid_map", "%u %u %u", map->inside_uid, map->outside_uid, map->count) < 0 ||
        kernel_file_write(process, "gid_map", "%u %u %u", map->inside_gid, map->outside_gid, map->count) < 0)
        return step_failed(err, STEP_NAMESPACE, "map ids into a user namespace");
    return 0;
}

int identity_unshare(int proc, struct error *err)
{
    struct id_map map = { SANDBOX_UID, SANDBOX_UID, geteuid(), getegid(), 1 };
    if (unshare(CLONE_NEWUSER) < 0)
        return step_failed(err, STEP_NAMESPACE, "create a user namespace");
    auto_fd int self = openat(proc, "self", O_PATH | O_CLOEXEC);
    if (kernel_file_write(self, "setgroups", "deny") < 0)
        return step_failed(err, STEP_NAMESPACE, "map ids into a user namespace");
    return write_maps(self, &map, err);
}

int identity_new_namespace(const struct id_map *map, struct error *err)
{
    /* A namespace needs a process only until it is mapped and opened. */
    pid_t holder = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);
    if (holder < 0)
        return step_failed(err, STEP_NAMESPACE, "create a user namespace");
    if (holder == 0) {
        pause();
        _exit(EXIT_SUCCESS);
    }

    auto_free char *path = xasprintf("/proc/%d", holder);
    auto_fd int process = open(path, O_PATH | O_CLOEXEC);
    int user_namespace = -1;
    if (write_maps(process, map, err) == 0 && (user_namespace = openat(process, "ns/user", O_RDONLY | O_CLOEXEC)) < 0)
        step_failed(err, STEP_NAMESPACE, "open a user namespace");
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    return user_namespace;
}
