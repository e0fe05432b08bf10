#include "sandbox/init/tree.h"

#include "base/buffer.h"
#include "sandbox/limits/census.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define HIGHEST_TAG ((rlim_t)1 << 62)
#define MOST_PASSES 100
#define MOST_ANCESTORS 64

struct hunt {
    rlim_t tag;
    pid_t root; /* If not 0, only newcomers are killed. */
    int64_t mark_tick;
    pid_t mark_pid;
    struct buffer killed; /* Of pid_t. The dead stay listed until they are reaped. */
};

rlim_t tree_highest_tag(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_LOCKS, &limit) == 0 && limit.rlim_max < HIGHEST_TAG ? limit.rlim_max : HIGHEST_TAG;
}

void tree_tag(pid_t pid, rlim_t tag)
{
    prlimit(pid, RLIMIT_LOCKS, &(struct rlimit){ tag, tag }, NULL);
}

static bool already_killed(const struct hunt *hunt, pid_t pid)
{
    for (size_t offset = 0; offset < hunt->killed.size; offset += sizeof pid)
        if (memcmp(hunt->killed.data + offset, &pid, sizeof pid) == 0)
            return true;
    return false;
}

static bool is_newcomer(const struct hunt *hunt, pid_t pid)
{
    if (pid == hunt->root)
        return false;
    for (int depth = 0; pid > 1 && pid != hunt->root && depth < MOST_ANCESTORS; depth++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/%d/stat", pid);
        struct process_facts facts;
        if (!census_read(AT_FDCWD, path, &facts))
            break;
        if (facts.start_tick < hunt->mark_tick || (facts.start_tick == hunt->mark_tick && pid <= hunt->mark_pid))
            return false;
        pid = facts.parent;
    }
    return true;
}

static bool kill_if_wanted(void *arg, int pid, int folder)
{
    (void)folder;
    struct hunt *hunt = arg;
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 && limit.rlim_max == hunt->tag && !already_killed(hunt, pid) &&
        (hunt->root == 0 || is_newcomer(hunt, pid))) {
        kill(pid, SIGKILL);
        buffer_append(&hunt->killed, &pid, sizeof pid);
    }
    return true;
}

static void run_hunt(struct hunt hunt)
{
    auto_fd int proc = open("/proc", O_PATH | O_CLOEXEC);
    /* A process may fork between being listed and being killed, so go on until a pass finds no new one. */
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        size_t before = hunt.killed.size;
        census_each(proc, kill_if_wanted, &hunt);
        if (hunt.killed.size == before)
            break;
    }
    buffer_free(&hunt.killed);
}

void tree_kill(rlim_t tag)
{
    run_hunt((struct hunt){ .tag = tag });
}

void tree_kill_newcomers(rlim_t tag, pid_t root, int64_t mark_tick, pid_t mark_pid)
{
    run_hunt((struct hunt){ .tag = tag, .root = root, .mark_tick = mark_tick, .mark_pid = mark_pid });
}

static bool interrupt_if_wanted(void *arg, int pid, int folder)
{
    (void)folder;
    const struct hunt *hunt = arg;
    if (getpgid(pid) == hunt->root && is_newcomer(hunt, pid))
        kill(pid, SIGINT);
    return true;
}

void tree_interrupt_newcomers(pid_t root, int64_t mark_tick, pid_t mark_pid)
{
    auto_fd int proc = open("/proc", O_PATH | O_CLOEXEC);
    census_each(proc, interrupt_if_wanted,
                &(struct hunt){ .root = root, .mark_tick = mark_tick, .mark_pid = mark_pid });
}
