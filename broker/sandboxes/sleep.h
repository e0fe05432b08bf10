/* sleep.h: a sandbox's ways to the disk and back: falling asleep, waking, starting as a copy, and going back to a
 * snapshot. Quotas and the pool are the registry's. Loop thread only. Each `done` runs exactly once, never inside the
 * call, and only if the call succeeded. */
#pragma once

#include "broker/sandboxes/sandbox.h"
#include "broker/snapshots/saver.h"

/* What a sandbox is filled from. With neither, it is its own last save. */
struct origin {
    const char *snapshot; /* An id or a name. */
    struct saver *draft;  /* Another sandbox's, as it is now. */
};

/* Saves a running sandbox and ends its processes. The caller has the only hold on it, or it is 409 sandbox_busy.
 * `done` gets {lost}. After a failure it is still running. */
MUST_USE int sleep_begin(struct sandbox *sandbox, snapshots_fn *done, void *arg, struct error *err);
/* The same, for one that has been idle: it stays awake if a call arrives meanwhile, and a failure becomes a notice. */
void sleep_when_idle(struct sandbox *sandbox);

/* Starts a sleeping or a new sandbox, as sandbox_start does, and fills it before it runs. */
MUST_USE int sleep_wake(struct sandbox *sandbox, struct sandbox *donor, const struct origin *origin, struct error *err);

/* Gives a running sandbox the files and contexts of a snapshot, in place of its own. Busy as for sleep_begin. `done`
 * gets {lost, notices}. */
MUST_USE int sleep_restore(struct sandbox *sandbox, const char *snapshot, snapshots_fn *done, void *arg,
                           struct error *err);
