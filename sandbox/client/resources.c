/* What a sandbox may use, and what it has used. */
#include "sandbox/client/jail_private.h"
#include "sandbox/limits/census.h"

#include <fcntl.h>
#include <sys/statfs.h>

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static bool has(const struct jail *self, enum cgroup_role role)
{
    return cgroup_tree_has(self->cgroup.tree, role);
}

struct jail_enforcement jail_enforcement(const struct jail *self)
{
    struct jail_enforcement enforcement = spawner_enforcement(self->spawner);
    if (self->workspace_on_disk)
        enforcement.disk = ENFORCED_WATCHED;
    return enforcement;
}

static uint64_t scratch_bytes(const struct jail *self)
{
    auto_fd int scratch = openat(self->root, "tmp", O_PATH | O_CLOEXEC);
    struct statfs status;
    return fstatfs(scratch, &status) < 0 ? 0 : (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
}

static void read_usage(struct jail *self)
{
    const struct lease_report *report = lease_report(self->lease);
    uint64_t scratch = scratch_bytes(self);
    struct jail_usage now = {
        .cpu_us = cgroup_read(self->cgroup, COUNTER_CPU_US),
        .memory_bytes = cgroup_read(self->cgroup, COUNTER_MEMORY),
        .memory_peak_bytes = larger(cgroup_read(self->cgroup, COUNTER_MEMORY_PEAK), report->memory_peak_bytes),
        .cache_bytes = cgroup_read(self->cgroup, COUNTER_CACHE),
        .disk_bytes = self->workspace_on_disk ? report->disk_bytes : scratch,
    };
    if (!has(self, CGROUP_MEMORY) || !has(self, CGROUP_CPU_TIME)) {
        auto_fd int proc = openat(self->root, "proc", O_PATH | O_CLOEXEC);
        struct census census = census_take(proc, false);
        now.cpu_us = larger(now.cpu_us, census.cpu_us);
        if (!has(self, CGROUP_MEMORY)) {
            now.cache_bytes = scratch;
            now.memory_bytes = census.memory_bytes + scratch;
        }
    }
    /* These two never fall, whatever has died since. */
    now.cpu_us = larger(now.cpu_us, self->usage.cpu_us);
    now.memory_peak_bytes = larger(larger(now.memory_peak_bytes, now.memory_bytes), self->usage.memory_peak_bytes);
    self->usage = now;
}

/* Figures are asked for around calls, which is when the watched limits need a look. */
static void wake_patrol(struct jail *self)
{
    if (self->workspace_on_disk || !has(self, CGROUP_MEMORY))
        lease_tell(self->lease, MESSAGE_LOOK, 0);
}

struct jail_usage jail_usage(struct jail *self)
{
    if (self->state == JAIL_READY) {
        read_usage(self);
        wake_patrol(self);
    }
    return self->usage;
}

uint64_t jail_cpu_us(struct jail *self)
{
    if (self->state != JAIL_READY || !has(self, CGROUP_CPU_TIME))
        return jail_usage(self).cpu_us;
    wake_patrol(self);
    return self->usage.cpu_us = larger(self->usage.cpu_us, cgroup_read(self->cgroup, COUNTER_CPU_US));
}

uint64_t jail_memory_peak_bytes(struct jail *self)
{
    /* cgroup v2 has kept a peak only since Linux 5.19. */
    uint64_t peak = self->state == JAIL_READY ? cgroup_read(self->cgroup, COUNTER_MEMORY_PEAK) : 0;
    return peak > 0 ? peak : jail_usage(self).memory_peak_bytes;
}

uint64_t jail_oom_kills(struct jail *self)
{
    if (self->state == JAIL_READY)
        self->oom_kills =
            larger(self->oom_kills, has(self, CGROUP_MEMORY) ? cgroup_read(self->cgroup, COUNTER_OOM_KILLS)
                                                             : lease_report(self->lease)->memory_kills);
    return self->oom_kills;
}

uint64_t jail_disk_kills(const struct jail *self)
{
    return self->workspace_on_disk ? lease_report(self->lease)->disk_kills : 0;
}

void jail_read_last_figures(struct jail *self)
{
    if (self->state == JAIL_READY) {
        read_usage(self);
        jail_oom_kills(self);
    }
}

static int check_ready(const struct jail *self, struct error *err)
{
    if (self->state == JAIL_BUILDING)
        return error_set(err, ERR_CONFLICT, "the sandbox is still starting");
    return jail_check_alive(self, err);
}

int jail_set_memory_limit(struct jail *self, int64_t memory_mb, struct error *err)
{
    if (check_ready(self, err) < 0)
        return -1;
    if (has(self, CGROUP_MEMORY))
        return cgroup_limit_memory(self->cgroup, memory_mb * MIB, err);
    lease_tell(self->lease, MESSAGE_MEMORY_LIMIT, memory_mb);
    return 0;
}

int jail_freeze(struct jail *self, bool frozen, struct error *err)
{
    if (check_ready(self, err) < 0)
        return -1;
    if (frozen == self->frozen)
        return 0;
    if (!has(self, CGROUP_FREEZER))
        lease_tell(self->lease, MESSAGE_FREEZE, frozen);
    else if (cgroup_freeze(self->cgroup, frozen) < 0)
        return error_errno(err, "%s the sandbox", frozen ? "freeze" : "thaw");
    self->frozen = frozen;
    return 0;
}
