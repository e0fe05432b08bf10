/* subscriber.h: the watcher as its users in this folder see it. Inotify gives one watch per folder however many ask
 * for it, so the watcher counts them and hands each event to all. */
#pragma once

#include "base/list.h"
#include "sandbox/files/watcher.h"

#include <sys/inotify.h>

struct subscriber {
    /* On the loop. It must not catch up. `path` is the folder's label, then the name. After IN_Q_OVERFLOW it is empty:
     * events were lost. */
    void (*event)(struct subscriber *self, const char *path, uint32_t mask, uint32_t cookie);
    size_t max_folders;

    /* The watcher's own. */
    struct file_watcher *watcher;
    struct list link, folders;
    size_t folder_count;
};

/* The subscriber keeps the watcher's memory alive until it leaves. Neither is allowed inside `event`. */
void subscriber_join(struct subscriber *self, struct file_watcher *watcher);
void subscriber_leave(struct subscriber *self);

/* Safe on any thread. Watches the folder's entries, or relabels it. Returns -1 at a limit. */
MUST_USE int subscriber_add_folder(struct subscriber *self, int folder_fd, const char *label);
/* Stops watching the folder of that label and those below it. */
void subscriber_forget(struct subscriber *self, const char *label);
