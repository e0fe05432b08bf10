#include "sandbox/init/tree.h"

#include "base/buffer.h"
#include "sandbox/limits/census.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

#define HIGHEST_TAG ((rlim_t)1 << 62)
#define MOST_PASSES 100

struct hunt {
    rlim_t tag;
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

static bool kill_if_tagged(void *arg, int pid, int folder)
{
    (void)folder;
    struct hunt *hunt = arg;
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 && limit.rlim_max == hunt->tag && !already_killed(hunt, pid)) {
        kill(pid, SIGKILL);
        buffer_append(&hunt->killed, &pid, sizeof pid);
    }
    return true;
}

void tree_kill(rlim_t tag)
{
    auto_fd int proc = open("/proc", O_PATH | O_CLOEXEC);
    struct hunt hunt = { .tag = tag };
    /* A process may fork between being listed and being killed, so go on until a pass finds no new one. */
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        size_t before = hunt.killed.size;
        census_each(proc, kill_if_tagged, &hunt);
        if (hunt.killed.size == before)
            break;
    }
    buffer_free(&hunt.killed);
}
