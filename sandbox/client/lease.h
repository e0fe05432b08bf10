/* lease.h: one order to the spawner, from the request until its warden has cleared up. It outlives the sandbox or
 * template that took it, so that its uid and its workspace folder are not used again too soon. */
#pragma once

#include "sandbox/client/spawner_private.h"

struct lease;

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

/* `ended` runs once, when pid 1 or the template has died or could not be started. */
struct lease *lease_new(struct spawner *spawner, struct lease_order *order, event_fn *ended, void *arg,
                        struct error *err);
/* Lets the warden kill and clear up. Safe to repeat. */
void lease_hang_up(struct lease *self);
/* Hangs up and forgets `ended`. `gone` (may be NULL) runs when the warden is done. */
void lease_release(struct lease **self, event_fn *gone, void *arg);
/* For spawner_destroy, when no warden is left. */
void lease_finish_all(struct spawner *spawner);

/* Reads what the warden has sent, and calls nothing back. */
const struct lease_report *lease_report(struct lease *self);
void lease_tell(struct lease *self, enum message_type type, int64_t value);
