/* store.h: the state folder and its database, which runs on a thread of its own. Loop thread only.
 * Work is done in the order it was asked for, and no callback runs inside the call that asked for it. */
#pragma once

#include "base/list.h"
#include "base/string_list.h"
#include "broker/store/database.h"

#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

struct store;

/* $CELLBLOCK_STATE_DIR, else $XDG_STATE_HOME/cellblock, else ~/.local/state/cellblock. A new string. */
char *store_default_folder(void);

/* For a server that has the tenure of `folder` (NULL: the default). Opens or upgrades the database. Blocks. A newer or
 * damaged database is refused and left as it is. */
struct store *store_open(uv_loop_t *loop, const char *folder, struct error *err);
/* For `run` and `mcp`: the database is in memory and made on first use. `folder` (NULL: the default) is neither
 * made nor locked; it only says where named workspaces are. */
struct store *store_open_temporary(uv_loop_t *loop, const char *folder);

/* Absolute. */
const char *store_folder(const struct store *self);
bool store_is_temporary(const struct store *self);

/* How a module reads and writes its own tables, which migrations.c makes. Embed it in the job's own state.
 * Jobs that are queued together share one transaction. */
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

/* Waits for all queued work and runs its callbacks. Call it before destroying whatever those callbacks use. */
void store_flush(struct store *self);
/* Flushes first. Destroy it after `access` and `audit`. While work is queued, the store keeps the loop alive. */
void store_destroy(struct store **self);

struct sandbox_row {
    const char *id, *owner;
    /* While it is `live`, this is what is to be read if the broker is killed: state "ended", with that reason. */
    const json_t *description;
    const json_t *stored; /* For a live one that the next broker is to take up. */
    bool live;
    bool ends_default; /* Its message is also kept for store_default_endings. */
    bool synced;
};

/* Records a sandbox, replacing any earlier record of it. Copies everything; a failure is logged. Records stay for a
 * week after the end. */
void store_put_sandbox(struct store *self, const struct sandbox_row *row);
/* Adds the text of each `stored`, oldest first. Blocks, so it is for start-up. */
MUST_USE int store_lasting_sandboxes(struct store *self, struct strings *out, struct error *err);
/* A new {owner: message}: how each key's last `default` sandbox ended. Blocks, so it is for start-up. */
json_t *store_default_endings(struct store *self, struct error *err);

/* With no such record, `owner`, `description` and `err` are all NULL. All are borrowed. */
typedef void store_sandbox_fn(void *arg, const char *owner, json_t *description, const struct error *err);
/* `done` runs exactly once. */
void store_get_sandbox(struct store *self, const char *id, store_sandbox_fn *done, void *arg);
