/* tracker.h: which files of a workspace were created, changed or deleted during a call. Loop thread only.
 * It follows inotify, so a call that changes nothing costs one read. It scans, on the thread pool, only new folders,
 * or everything when events were lost or the workspace has too many folders to watch. */
#pragma once

#include "sandbox/changes/change_log.h"
#include "sandbox/changes/watcher.h"
#include "sandbox/files/files.h"

struct file_tracker;
struct file_mark;

/* The paths are relative to the workspace. It may take the lists over. */
typedef void file_changes_fn(void *arg, struct file_changes *changes);

/* Whether the files in a folder of this name go unreported. */
bool tracker_skips_folder(const char *folder_name);

/* Make it as soon as the sandbox is ready. `root->fd` is borrowed until file_tracker_destroy. */
struct file_tracker *file_tracker_new(struct file_watcher *watcher, const struct file_root *root);
/* Marks stay valid with what was seen until now; those that await a scan report inside this call. Safe to repeat. */
void file_tracker_destroy(struct file_tracker **address);

/* Runs `done`, as file_mark_end does but with no changes, once all that has been written so far is known to be older
 * than any later mark. File times are too coarse to tell. */
void file_tracker_settle(struct file_tracker *self, file_changes_fn *done, void *arg);

/* Call just before the code starts. Marks may overlap. Each needs one file_mark_end or file_mark_drop. */
struct file_mark *file_tracker_begin(struct file_tracker *self);
/* `done` runs exactly once: before this returns, unless a scan is needed. The mark is gone afterwards. */
void file_mark_end(struct file_mark *self, file_changes_fn *done, void *arg);
/* Discards a mark and clears the pointer; a `done` that is still awaited never runs. Safe to repeat. */
void file_mark_drop(struct file_mark **address);
