#include "sandbox/spawner/patrol.h"

#include "base/memory.h"
#include "sandbox/limits/census.h"
#include "sandbox/storage/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#define BUSY_INTERVAL_MS 50
#define IDLE_INTERVAL_MS 1000
#define STAYS_BUSY_MS 2000
#define WALK_INTERVAL_MS 100
#define WALK_REST_FACTOR 10  /* So walking takes at most a tenth of a core. */
#define DISK_SLACK_BYTES MIB /* Code must be able to run, to delete files from a workspace that is over its limit. */
#define MOST_STRIKES 3
#define RUNAWAY_BYTES (1024 * MIB) /* More than ordinary writing adds between two looks. */

struct unlinked {
    dev_t device;
    void *seen; /* A search tree of inode numbers: many processes may hold one file. */
    uint64_t bytes;
};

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
        .tolerated_bytes = order->plan.workspace == WORKSPACE_GIVEN ? UINT64_MAX : 0,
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
    struct statfs scratch = { 0 };
    fstatfs(self->scratch, &scratch);
    uint64_t files = (scratch.f_blocks - scratch.f_bfree) * (uint64_t)scratch.f_bsize;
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

static int compare_inodes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(ino_t));
}

/* A deleted file takes space for as long as it is open. */
static bool add_unlinked(void *arg, int pid, int folder)
{
    (void)pid;
    struct unlinked *unlinked = arg;
    int fd = openat(folder, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        fd_close(&fd);
        return true;
    }
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (fstatat(fd, entry->d_name, &status, 0) < 0 || status.st_nlink > 0 || status.st_dev != unlinked->device ||
            tfind(&status.st_ino, &unlinked->seen, compare_inodes))
            continue;
        tsearch(xmemdup(&status.st_ino, sizeof status.st_ino), &unlinked->seen, compare_inodes);
        unlinked->bytes += (uint64_t)status.st_blocks * 512;
    }
    closedir(listing);
    return true;
}

static uint64_t measure_disk(const struct patrol *self)
{
    struct stat status = { 0 };
    fstat(self->workspace, &status);
    struct unlinked unlinked = { .device = status.st_dev };
    census_each(self->proc, add_unlinked, &unlinked);
    tdestroy(unlinked.seen, free);
    return walk_size(self->workspace) + unlinked.bytes;
}

static bool check_disk(struct patrol *self)
{
    uint64_t start = now_ms(), used = measure_disk(self), end = now_ms();
    self->next_walk_ms = end + WALK_INTERVAL_MS + (end - start) * WALK_REST_FACTOR;
    self->walk_due = false;
    if (used != self->disk_bytes)
        report(self, MESSAGE_DISK_USE, self->disk_bytes = used);

    uint64_t limit = (uint64_t)(self->order->plan.limits.disk_mb * MIB);
    if (used <= limit)
        self->strikes = 0;
    if (used < self->tolerated_bytes)
        self->tolerated_bytes = used;
    if (used <= limit + DISK_SLACK_BYTES || used <= self->tolerated_bytes + DISK_SLACK_BYTES)
        return true;
    report(self, MESSAGE_DISK_KILL, 0);
    census_signal(self->proc, 0, SIGKILL);
    bool runaway = used - self->tolerated_bytes > 2 * limit + RUNAWAY_BYTES;
    /* What was written while we walked is part of this strike, not the next. */
    self->tolerated_bytes = measure_disk(self);
    self->walk_due = true;
    return ++self->strikes < MOST_STRIKES && !runaway;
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
