/* What a sandbox may use, and what it has used. */
#include "sandbox/limits/census.h"
#include "sandbox/sandbox_private.h"

#include <fcntl.h>
#include <sys/statfs.h>

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static bool has(const struct sandbox *self, enum cgroup_role role)
{
    return cgroup_tree_has(self->cgroup.tree, role);
}

struct sandbox_enforcement sandbox_enforcement(const struct sandbox *self)
{
    struct sandbox_enforcement enforcement = spawner_enforcement(self->spawner);
    if (self->workspace_on_disk)
        enforcement.disk = ENFORCED_WATCHED;
    return enforcement;
}

static uint64_t scratch_bytes(const struct sandbox *self)
{
    auto_fd int scratch = openat(self->root, "tmp", O_PATH | O_CLOEXEC);
    struct statfs status;
    return fstatfs(scratch, &status) < 0 ? 0 : (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
}

static void read_usage(struct sandbox *self)
{
    const struct lease_report *report = lease_report(self->lease);
    uint64_t scratch = scratch_bytes(self);
    struct sandbox_usage now = {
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
static void wake_patrol(struct sandbox *self)
{
    if (self->workspace_on_disk || !has(self, CGROUP_MEMORY))
        lease_tell(self->lease, MESSAGE_LOOK, 0);
}

struct sandbox_usage sandbox_usage(struct sandbox *self)
{
    if (self->state == SANDBOX_READY) {
        read_usage(self);
        wake_patrol(self);
    }
    return self->usage;
}

uint64_t sandbox_cpu_us(struct sandbox *self)
{
    if (self->state != SANDBOX_READY || !has(self, CGROUP_CPU_TIME))
        return sandbox_usage(self).cpu_us;
    wake_patrol(self);
    return self->usage.cpu_us = larger(self->usage.cpu_us, cgroup_read(self->cgroup, COUNTER_CPU_US));
}

uint64_t sandbox_memory_peak_bytes(struct sandbox *self)
{
    /* cgroup v2 has kept a peak only since Linux 5.19. */
    uint64_t peak = self->state == SANDBOX_READY ? cgroup_read(self->cgroup, COUNTER_MEMORY_PEAK) : 0;
    return peak > 0 ? peak : sandbox_usage(self).memory_peak_bytes;
}

uint64_t sandbox_oom_kills(struct sandbox *self)
{
    if (self->state == SANDBOX_READY)
        self->oom_kills =
            larger(self->oom_kills, has(self, CGROUP_MEMORY) ? cgroup_read(self->cgroup, COUNTER_OOM_KILLS)
                                                             : lease_report(self->lease)->memory_kills);
    return self->oom_kills;
}

uint64_t sandbox_disk_kills(const struct sandbox *self)
{
    return self->workspace_on_disk ? lease_report(self->lease)->disk_kills : 0;
}

void sandbox_read_last_figures(struct sandbox *self)
{
    if (self->state == SANDBOX_READY) {
        read_usage(self);
        sandbox_oom_kills(self);
    }
}

static int check_ready(const struct sandbox *self, struct error *err)
{
    if (self->state == SANDBOX_BUILDING)
        return error_set(err, ERR_CONFLICT, "the sandbox is still starting");
    return sandbox_check_alive(self, err);
}

int sandbox_set_memory_limit(struct sandbox *self, int64_t memory_mb, struct error *err)
{
    if (check_ready(self, err) < 0)
        return -1;
    if (has(self, CGROUP_MEMORY))
        return cgroup_limit_memory(self->cgroup, memory_mb * MIB, err);
    lease_tell(self->lease, MESSAGE_MEMORY_LIMIT, memory_mb);
    return 0;
}

int sandbox_freeze(struct sandbox *self, bool frozen, struct error *err)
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
