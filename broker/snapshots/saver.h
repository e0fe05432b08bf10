/* saver.h: one sandbox's hold on its saved state. The rules of snapshots.h hold here.
 *
 * A saver has a draft, in memory: the sandbox's record, its files as last captured, and each context's last save. Only
 * saver_commit changes what a restart will find, and it does so in one step. A saver's requests are carried out one at
 * a time, in the order in which they were made.
 *
 * The draft is shown as
 *     {sandbox, saved_us, files_outdated, contexts: {ID: {settings, record, outdated}}}
 * where `sandbox` and `settings` are the owner's own, and `record` (absent until the first save) and `outdated` are for
 * context_resume. JSON that is handed in is kept by reference, and must not change afterwards. */
#pragma once

#include "broker/snapshots/snapshots.h"
#include "kernel_mgr/context/save_store.h"
#include "sandbox/files/files.h"
#include "sandbox/files/tree_index.h"

struct saver;

struct saver_options {
    const char *key_id;
    /* Names the save: [A-Za-z0-9][A-Za-z0-9._-]{0,127}. NULL gives a saver that cannot commit and leaves nothing
     * behind, for the snapshots and forks of a sandbox that is not durable. */
    const char *sandbox_id;
    /* Optional: a context's new record is in the draft. It runs inside save_store's `saved`. */
    void (*context_saved)(void *arg, const char *context_id);
    void *arg;
};

/* For context_keep_saves, with the saver as its `arg`. It is complete: `saved` and `outdated` keep the draft, and the
 * second reaches the disk by itself. Destroy the contexts before closing the saver. */
extern const struct save_store saver_store;

/* Touches no file. The draft is empty. The first request that needs the disk locks the save against other savers, in
 * any process, or fails with 409 save_in_use. */
struct saver *saver_new(struct snapshots *snapshots, const struct saver_options *options);
/* Lets go, after the requests already made, whose callbacks still run. `discard` removes the save too, and cuts short
 * the work on files. Clears the pointer; safe on NULL, when `done` does not run. */
void saver_close(struct saver **self, bool discard, snapshots_fn *done, void *arg);

/* These replace the draft, and `done` gets it. Each blob is there with the right size, or they fail with 409
 * snapshot_damaged or snapshot_too_new and leave the draft as it was. */

/* From the last commit under this id; 404 no_save if there is none. */
void saver_load(struct saver *self, snapshots_fn *done, void *arg);
/* From a snapshot of the same key. No data is copied. The draft keeps its own `sandbox`. */
void saver_adopt_snapshot(struct saver *self, const char *which, snapshots_fn *done, void *arg);
/* The same, from the present draft of another saver of that key, which may be closed at once. For forks. */
void saver_adopt_draft(struct saver *self, struct saver *source, snapshots_fn *done, void *arg);

void saver_set_sandbox(struct saver *self, json_t *record);
/* Adds a context, or changes its settings and keeps its record. NULL removes it. */
void saver_set_context(struct saver *self, const char *context_id, json_t *settings);
/* Call before any work that may change files. It is cheap, and survives a kill -9 as `files_outdated`, until a capture
 * that was asked for later has been committed. */
void saver_outdate_files(struct saver *self);

/* Replaces the draft's files by what `folders` now hold, reading only what has changed. `done` gets {changed, lost},
 * each of `lost` being {context_id: null, name, type, reason} with a path as its name. A failure, such as 507 no_space
 * or 403 quota_exceeded, leaves the draft as it was. */
void saver_capture_files(struct saver *self, const struct file_root *root, enum saved_folders folders,
                         snapshots_fn *done, void *arg);
/* Makes those of `folders` that the draft has equal to it, in a new jail or a used one, and touches only what differs.
 * `done` gets {lost}. It refuses more than `max_bytes` of content. After a failure the folders may be partly done. */
void saver_restore_files(struct saver *self, const struct file_root *root, enum saved_folders folders,
                         int64_t max_bytes, snapshots_fn *done, void *arg);

/* Makes the draft, as it is when its turn comes, the sandbox's last save: durable before `done`, which gets that draft.
 * After a failure the earlier save stands. Data that neither needs any longer is freed. */
void saver_commit(struct saver *self, snapshots_fn *done, void *arg);
/* Makes a snapshot of the draft, with `settings` in place of its `sandbox`. They can be exported, so leave secrets out.
 * `name` may be NULL; one in use is 409 snapshot_exists. `done` gets the description. */
void saver_snapshot(struct saver *self, const char *name, const char *sandbox_id, json_t *settings, snapshots_fn *done,
                    void *arg);

/* Undo: copies of the workspace, each under a context and a name. They are no part of the draft, and last until they
 * are dropped or the saver is closed. */

/* `done` gets {lost}. */
void saver_copy_workspace(struct saver *self, const struct file_root *root, const char *context_id, const char *name,
                          snapshots_fn *done, void *arg);
/* Makes the workspace equal to the copy, which stays. 404 no_save if there is none. */
void saver_undo_workspace(struct saver *self, const struct file_root *root, const char *context_id, const char *name,
                          snapshots_fn *done, void *arg);
/* A NULL `name` drops all of the context's. */
void saver_drop_copy(struct saver *self, const char *context_id, const char *name);
