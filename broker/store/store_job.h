/* store_job.h: work for the store's thread. For this folder only. */
#pragma once

#include "base/list.h"
#include "broker/store/database.h"
#include "broker/store/store.h"

/* Embed it in the job's own state. Jobs that are queued together share one transaction. */
struct store_job {
    /* On the store's thread. It runs again if its transaction is rolled back, so it must be safe to repeat. */
    int (*work)(struct store_job *self, struct database *database, struct error *err);
    /* On the loop, exactly once. `err` is NULL if the work was committed, and lives in the job. */
    void (*done)(struct store_job *self, const struct error *err);
    /* It starts something new, so it is refused once the disk is full. Other jobs may spend the reserve. */
    bool needs_room;
    bool synced; /* It must survive a power cut. */

    struct list link;
    struct error err;
};

void store_submit(struct store *self, struct store_job *job);
/* Blocks until the job is committed or has failed. `done` is not used. For start-up. */
MUST_USE int store_run(struct store *self, struct store_job *job, struct error *err);

/* Marks the sandboxes of an earlier broker as ended. */
MUST_USE int store_end_stale_sandboxes(struct store *self, struct error *err);
