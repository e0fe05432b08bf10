#include "sandbox/limits/cgroup.h"

#include "sandbox/limits/kernel_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define CPU_PERIOD_US 100000
#define CPU_MIN_QUOTA_US 1000
#define MOST_PIDS 4194304
#define REMOVE_TRIES 400
#define REMOVE_PAUSE_US 5000

struct path {
    char text[CGROUP_PATH_SIZE + 64];
};

static struct path path_of(struct cgroup self, enum cgroup_role role, const char *file)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%" PRIu64 "/%s", self.tree->folders[role], self.serial, file);
    return path;
}

bool cgroup_tree_has(const struct cgroup_tree *tree, enum cgroup_role role)
{
    return tree->folders[role][0] != '\0';
}

bool cgroup_tree_leads(const struct cgroup_tree *tree, enum cgroup_role role)
{
    for (enum cgroup_role earlier = 0; earlier < role; earlier++)
        if (strcmp(tree->folders[earlier], tree->folders[role]) == 0)
            return false;
    return cgroup_tree_has(tree, role);
}

static int set(struct cgroup self, enum cgroup_role role, const char *file, int64_t value, struct error *err)
{
    if (kernel_file_write(AT_FDCWD, path_of(self, role, file).text, "%" PRId64, value) < 0)
        return error_errno(err, "set the cgroup's %s", file);
    return 0;
}

int cgroup_limit_memory(struct cgroup self, int64_t bytes, struct error *err)
{
    bool v2 = self.tree->version == 2;
    /* v1 keeps the limit on memory and swap together at or above this one, so that must rise first. */
    if (!v2)
        set(self, CGROUP_MEMORY, "memory.memsw.limit_in_bytes", -1, err);
    if (set(self, CGROUP_MEMORY, v2 ? "memory.max" : "memory.limit_in_bytes", bytes, err) < 0)
        return -1;
    /* The swap files are absent when the kernel does not account for swap. */
    if (set(self, CGROUP_MEMORY, v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes", v2 ? 0 : bytes, err) == 0)
        return 0;
    if (err->system_errno != ENOENT)
        return -1;
    return v2 ? 0 : set(self, CGROUP_MEMORY, "memory.swappiness", 0, err);
}

static int limit_cpu(struct cgroup self, double cpus, struct error *err)
{
    /* A quota that cannot be reached would still cost the scheduler a timer. */
    if (cpus >= (double)sysconf(_SC_NPROCESSORS_CONF))
        return 0;
    int64_t quota_us = (int64_t)(cpus * CPU_PERIOD_US);
    if (quota_us < CPU_MIN_QUOTA_US)
        quota_us = CPU_MIN_QUOTA_US;
    if (self.tree->version == 2)
        return set(self, CGROUP_CPU, "cpu.max", quota_us, err);
    /* v1 refuses a quota above an ancestor's, which is then the tighter limit. */
    return set(self, CGROUP_CPU, "cpu.cfs_quota_us", quota_us, err) < 0 && err->system_errno != EINVAL ? -1 : 0;
}

int cgroup_create(struct cgroup self, const struct jail_limits *limits, struct error *err)
{
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++)
        if (cgroup_tree_leads(self.tree, role) && mkdir(path_of(self, role, "").text, 0755) < 0)
            return error_errno(err, "create a cgroup in %s", self.tree->folders[role]);
    if (cgroup_tree_has(self.tree, CGROUP_MEMORY) && cgroup_limit_memory(self, limits->memory_mb << 20, err) < 0)
        return -1;
    if (cgroup_tree_has(self.tree, CGROUP_CPU) && limit_cpu(self, limits->cpus, err) < 0)
        return -1;
    int64_t with_init = limits->processes < MOST_PIDS ? limits->processes + 1 : MOST_PIDS;
    return cgroup_tree_has(self.tree, CGROUP_PIDS) ? set(self, CGROUP_PIDS, "pids.max", with_init, err) : 0;
}

void cgroup_remove(struct cgroup self)
{
    int tries = REMOVE_TRIES;
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++)
        if (cgroup_tree_leads(self.tree, role))
            while (rmdir(path_of(self, role, "").text) < 0 && errno == EBUSY && tries-- > 0)
                usleep(REMOVE_PAUSE_US);
}

int cgroup_open_doors(struct cgroup self, struct message_fds *doors, struct error *err)
{
    /* Moving one's own thread through v1's `tasks` skips a global lock that waits for an RCU grace period. */
    const char *file = self.tree->version == 2 ? "cgroup.procs" : "tasks";
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++) {
        if (!cgroup_tree_leads(self.tree, role))
            continue;
        int door = open(path_of(self, role, file).text, O_WRONLY | O_CLOEXEC);
        if (door < 0)
            return error_errno(err, "open the cgroup's %s", file);
        doors->items[doors->count++] = door;
    }
    return 0;
}

int cgroup_enter(const int *doors, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (write(doors[i], "0", 1) < 0)
            return error_errno(err, "enter the cgroup");
    return 0;
}

int cgroup_open_folder(struct cgroup self)
{
    if (self.tree->version != 2)
        return -1;
    return open(path_of(self, CGROUP_FREEZER, "").text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

uint64_t cgroup_read(struct cgroup self, enum cgroup_counter counter)
{
    static const struct {
        enum cgroup_role role;
        struct {
            const char *file, *key;
        } v1, v2;
    } counters[] = {
        [COUNTER_CPU_US] = { CGROUP_CPU_TIME, { "cpuacct.usage", "" }, { "cpu.stat", "usage_usec " } },
        [COUNTER_MEMORY] = { CGROUP_MEMORY, { "memory.usage_in_bytes", "" }, { "memory.current", "" } },
        [COUNTER_MEMORY_PEAK] = { CGROUP_MEMORY, { "memory.max_usage_in_bytes", "" }, { "memory.peak", "" } },
        [COUNTER_CACHE] = { CGROUP_MEMORY, { "memory.stat", "cache " }, { "memory.stat", "file " } },
        [COUNTER_OOM_KILLS] = { CGROUP_MEMORY,
                                { "memory.oom_control", "oom_kill " },
                                { "memory.events", "oom_kill " } },
    };
    enum cgroup_role role = counters[counter].role;
    if (!cgroup_tree_has(self.tree, role))
        return 0;
    if (self.tree->version == 2)
        return kernel_file_number(AT_FDCWD, path_of(self, role, counters[counter].v2.file).text,
                                  counters[counter].v2.key);
    uint64_t value =
        kernel_file_number(AT_FDCWD, path_of(self, role, counters[counter].v1.file).text, counters[counter].v1.key);
    return counter == COUNTER_CPU_US ? value / 1000 : value;
}

int cgroup_freeze(struct cgroup self, bool frozen)
{
    if (!cgroup_tree_has(self.tree, CGROUP_FREEZER))
        return 0;
    if (self.tree->version == 2)
        return kernel_file_write(AT_FDCWD, path_of(self, CGROUP_FREEZER, "cgroup.freeze").text, "%d", frozen);
    return kernel_file_write(AT_FDCWD, path_of(self, CGROUP_FREEZER, "freezer.state").text, "%s",
                             frozen ? "FROZEN" : "THAWED");
}
