/* patrol.h: the limits that are watched because the kernel does not enforce them: the size of a workspace on disk,
 * and memory where there is no cgroup. It looks often while the jail uses the CPU, and seldom while it does not. */
#pragma once

#include "sandbox/spawner/site.h"
#include "sandbox/storage/disk_use.h"

struct patrol {
    const struct order *order;
    int proc, scratch; /* Inside the jail. */
    int workspace;     /* -1 if it is in memory. */
    uint64_t next_ms, next_walk_ms, busy_until_ms;
    uint64_t cpu_us;
    bool walk_due;
    uint64_t memory_peak_bytes, disk_bytes;
    struct disk_limit disk_limit;
};

/* `root` is the jail's. Borrows `workspace`. Returns -1 with errno set. */
MUST_USE int patrol_start(struct patrol *self, const struct order *order, int root, int workspace);
/* For poll; -1 if there is nothing to watch. */
int patrol_timeout_ms(const struct patrol *self);
/* The broker is using the jail, and may have written to it. */
void patrol_wake(struct patrol *self);
/* Looks, if it is time to. Returns false when the jail must end for its use of the disk. */
bool patrol_look(struct patrol *self);
void patrol_stop(struct patrol *self);
