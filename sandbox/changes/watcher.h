/* watcher.h: the one inotify instance that all sandboxes share, since a user may have only 128. Loop thread only. */
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <sys/inotify.h>
#include <uv.h>

struct file_watcher;

/* Never fails: without inotify, trackers scan and folder watches are refused. */
struct file_watcher *file_watcher_new(uv_loop_t *loop);
/* Reads the changes made until now. Folder watches report them on the next turn of the loop. */
void file_watcher_catch_up(struct file_watcher *self);
/* Trackers and watches that remain hear nothing more, and must still be destroyed. Safe to repeat. */
void file_watcher_destroy(struct file_watcher **address);

/* Inotify gives one watch per folder however many ask for it, so the watcher counts them and hands each event to all.
 */
struct subscriber {
    /* On the loop. It must not catch up. `path` is the folder's label, then the name. After IN_Q_OVERFLOW it is empty:
     * events were lost. */
    void (*event)(struct subscriber *self, const char *path, uint32_t mask, uint32_t cookie);
    size_t max_folders;
    size_t borrowed_folders; /* It may have this many more while half of the host's watches are free of ours. */

    /* The watcher's own. */
    struct file_watcher *watcher;
    struct list link, folders;
    size_t folder_count;
};

/* The subscriber keeps the watcher's memory alive until it leaves. Neither is allowed inside `event`. */
void subscriber_join(struct subscriber *self, struct file_watcher *watcher);
void subscriber_leave(struct subscriber *self);

/* Whether it could watch that many folders in all, as things stand. Safe on any thread. */
bool subscriber_has_room(const struct subscriber *self, size_t folder_count);
/* Safe on any thread. Watches the folder's entries, or relabels it. Returns -1 at a limit. */
MUST_USE int subscriber_add_folder(struct subscriber *self, int folder_fd, const char *label);
/* Stops watching the folder of that label and those below it. */
void subscriber_forget(struct subscriber *self, const char *label);
