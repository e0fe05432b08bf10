/* snapshots.h: all that keys have saved: sandboxes' last saves and named snapshots, which have one form. They live in
 * the state folder and need no database, so a server and any number of `mcp` processes can share them. saver.h writes
 * them, and docs/snapshots.md has the layout.
 *
 * Loop thread only. The work is done on threads of this module's own. Each `done` runs exactly once, never inside the
 * call, and at the latest inside snapshots_destroy. Arguments are copied. */
#pragma once

#include "base/schema.h"
#include "broker/snapshots/lanes.h"
#include "broker/snapshots/storage.h"

#include <stdint.h>
#include <uv.h>

struct snapshots;

/* Gets either `result` (borrowed; NULL where none is named) or `err`. Passing NULL for it only logs a failure. */
typedef void snapshots_fn(void *arg, json_t *result, const struct error *err);

/* The config file's `snapshots` section. */
extern const struct field snapshots_settings[];

/* For a field: a snapshot's name, or its id. */
int check_snapshot_name(const json_t *value, struct error *err);

/* Touches no file. `settings` was checked against snapshots_settings. */
struct snapshots *snapshots_new(uv_loop_t *loop, const char *state_folder, const json_t *settings);
void snapshots_configure(struct snapshots *self, const json_t *settings);
/* Waits for the work under way. Close every saver first. */
void snapshots_destroy(struct snapshots **self);

/* A snapshot is described as {snapshot_id, name, sandbox_id, created_at, size_bytes, file_count, contexts, lost}.
 * `which` is an id or a name; one that the key does not have is 404 snapshot_not_found. */

/* An array of descriptions, oldest first. None has `lost`, and one that cannot be read has `problem`. */
void snapshots_list(struct snapshots *self, const char *key_id, snapshots_fn *done, void *arg);
/* Its description, and the `settings` that saver_snapshot was given. Those of an imported snapshot are a stranger's:
 * check them as a request's. 409 snapshot_damaged or snapshot_too_new. */
void snapshots_get(struct snapshots *self, const char *key_id, const char *which, snapshots_fn *done, void *arg);
/* {snapshot_id, name}. Sandboxes that were made from it lose nothing. */
void snapshots_delete(struct snapshots *self, const char *key_id, const char *which, snapshots_fn *done, void *arg);

/* For the start: blocks, and reads only the names of the sandboxes that have a folder. */
typedef void saved_sandbox_fn(void *arg, const char *key_id, const char *sandbox_id);
void snapshots_find_sandboxes(struct snapshots *self, saved_sandbox_fn *found, void *arg);
/* Removes a save that no saver holds; otherwise 409 save_in_use. It is no failure if there is none. */
void snapshots_delete_sandbox(struct snapshots *self, const char *key_id, const char *sandbox_id, snapshots_fn *done,
                              void *arg);
/* Removes all that a key has saved. */
void snapshots_delete_key(struct snapshots *self, const char *key_id);

/* Clears up after crashes and counts each key's data, now and every few minutes. The first save starts this too. */
void snapshots_keep_swept(struct snapshots *self);

/* For savers and transfers, which may outlast snapshots_destroy while they hold a reference. */
struct snapshots *snapshots_ref(struct snapshots *self);
void snapshots_unref(struct snapshots **self);
struct storage *snapshots_storage(const struct snapshots *self);
struct lanes *snapshots_lanes(const struct snapshots *self);
uv_loop_t *snapshots_loop(const struct snapshots *self);
/* Each transfer has a thread for as long as its client takes, so they are counted. 429 at the limit. */
MUST_USE int snapshots_begin_transfer(struct snapshots *self, const char *key_id, struct error *err);
void snapshots_end_transfer(struct snapshots *self, const char *key_id);
/* Calls `done`, or with none logs a failure. */
void snapshots_answer(snapshots_fn *done, void *arg, json_t *result, const struct error *err);
