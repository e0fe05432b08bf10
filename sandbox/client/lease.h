/* lease.h: one order to the spawner, from the request until its warden has cleared up. It outlives the jail or
 * template that took it, so that its uid and its workspace folder are not used again too soon. */
#pragma once

#include "sandbox/client/channel.h"
#include "sandbox/wire/plans.h"

struct lease;
struct leases;

/* What the warden has said so far. */
struct lease_report {
    uint64_t disk_bytes, memory_peak_bytes;
    uint64_t disk_kills, memory_kills;
    bool ended;
    bool over_disk_limit;
    int status; /* From wait; -1 if the warden itself died. */
};

struct lease_order {
    struct build_plan plan; /* Its serial and slot are filled in here. */
    const struct jail_mount *mounts;
    size_t mount_count;
    char *const *argv, *const *envp;
    int control, output; /* Borrowed. `output` is for a template. */
};

/* All the leases of one spawner. Borrows `host`, and takes the channel that orders go to. */
struct leases *leases_new(uv_loop_t *loop, const struct host *host, struct channel *channel);
/* Closes the channel, which ends the spawner. Safe to repeat. */
void leases_hang_up(struct leases *self);
/* After the hang-up, when no warden is left. Runs every `gone` that is still due. */
void leases_destroy(struct leases *self);

/* `ended` runs once, when pid 1 or the template has died or could not be started. */
struct lease *lease_new(struct leases *all, struct lease_order *order, event_fn *ended, void *arg, struct error *err);
/* Lets the warden kill and clear up. Safe to repeat. */
void lease_hang_up(struct lease *self);
/* Hangs up and forgets `ended`. `gone` (may be NULL) runs when the warden is done. */
void lease_release(struct lease **self, event_fn *gone, void *arg);

/* Reads what the warden has sent, and calls nothing back. */
const struct lease_report *lease_report(struct lease *self);
void lease_tell(struct lease *self, enum message_type type, int64_t value);
