#include "sandbox/spawner/patrol.h"

#include "sandbox/limits/census.h"
#include "sandbox/storage/disk_use.h"

#include <fcntl.h>
#include <signal.h>

#define BUSY_INTERVAL_MS 50
#define IDLE_INTERVAL_MS 1000
#define STAYS_BUSY_MS 2000
#define WALK_INTERVAL_MS 100
#define WALK_REST_FACTOR 10 /* So walking takes at most a tenth of a core. */

static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static bool watches_memory(const struct patrol *self)
{
    return !self->order->plan.is_template && !cgroup_tree_has(order_cgroup(self->order).tree, CGROUP_MEMORY);
}

static void report(const struct patrol *self, enum message_type type, uint64_t value)
{
    message_send(self->order->warden, &(struct message){ .type = type, .values = { (int64_t)value } }, NULL);
}

int patrol_start(struct patrol *self, const struct order *order, int root, int workspace)
{
    *self = (struct patrol){
        .order = order,
        .proc = openat(root, "proc", O_PATH | O_CLOEXEC),
        .scratch = openat(root, "tmp", O_PATH | O_CLOEXEC),
        .workspace = workspace,
        .disk_limit = { .bytes = (uint64_t)(order->plan.limits.disk_mb * MIB),
                        .tolerated_bytes = order->plan.workspace == WORKSPACE_GIVEN ? UINT64_MAX : 0 },
    };
    patrol_wake(self);
    return self->proc < 0 || self->scratch < 0 ? -1 : 0;
}

int patrol_timeout_ms(const struct patrol *self)
{
    if (self->workspace < 0 && !watches_memory(self))
        return -1;
    uint64_t now = now_ms();
    return self->next_ms > now ? (int)(self->next_ms - now) : 0;
}

void patrol_wake(struct patrol *self)
{
    uint64_t now = now_ms();
    self->busy_until_ms = now + STAYS_BUSY_MS;
    self->walk_due = true;
    if (self->next_ms > now + BUSY_INTERVAL_MS)
        self->next_ms = now + BUSY_INTERVAL_MS;
}

static void check_memory(struct patrol *self, struct census census)
{
    uint64_t files = disk_use_of_file_system(self->scratch);
    uint64_t limit = (uint64_t)(self->order->plan.limits.memory_mb * MIB);
    if (census.memory_bytes + files > limit)
        census = census_take(self->proc, true);
    uint64_t used = census.memory_bytes + files;
    if (used > self->memory_peak_bytes + MIB)
        report(self, MESSAGE_MEMORY_PEAK, self->memory_peak_bytes = used);
    if (used > limit && census.largest_pid > 0) {
        /* The notice goes first, so that the broker has it when it hears of the death. */
        report(self, MESSAGE_MEMORY_KILL, 0);
        census_signal(self->proc, census.largest_pid, SIGKILL);
    }
}

static bool check_disk(struct patrol *self)
{
    uint64_t start = now_ms(), used = disk_use_of_folder(self->workspace, self->proc), end = now_ms();
    self->next_walk_ms = end + WALK_INTERVAL_MS + (end - start) * WALK_REST_FACTOR;
    self->walk_due = false;
    if (used != self->disk_bytes)
        report(self, MESSAGE_DISK_USE, self->disk_bytes = used);

    if (disk_limit_tolerates(&self->disk_limit, used))
        return true;
    report(self, MESSAGE_DISK_KILL, 0);
    census_signal(self->proc, 0, SIGKILL);
    self->walk_due = true;
    return disk_limit_strike(&self->disk_limit, used, disk_use_of_folder(self->workspace, self->proc));
}

bool patrol_look(struct patrol *self)
{
    if (patrol_timeout_ms(self) != 0)
        return true;
    struct cgroup cgroup = order_cgroup(self->order);
    bool counted = cgroup_tree_has(cgroup.tree, CGROUP_CPU_TIME) && !watches_memory(self);
    struct census census =
        counted ? (struct census){ .cpu_us = cgroup_read(cgroup, COUNTER_CPU_US) } : census_take(self->proc, false);
    if (census.cpu_us != self->cpu_us)
        patrol_wake(self);
    self->cpu_us = census.cpu_us;
    if (watches_memory(self))
        check_memory(self, census);
    bool may_go_on = self->workspace < 0 || !self->walk_due || now_ms() < self->next_walk_ms || check_disk(self);
    uint64_t now = now_ms();
    self->next_ms = now + (now < self->busy_until_ms ? BUSY_INTERVAL_MS : IDLE_INTERVAL_MS);
    return may_go_on;
}

void patrol_stop(struct patrol *self)
{
    fd_close(&self->proc);
    fd_close(&self->scratch);
}
