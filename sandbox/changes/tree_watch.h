/* tree_watch.h: inotify for a whole tree. A folder that appears is scanned on the thread pool, which starts watching
 * it and finds what was made there before the watch began. Loop thread only. */
#pragma once

#include "sandbox/changes/watcher.h"
#include "sandbox/files/files.h"

#include <sys/inotify.h>

struct tree_watch;

struct tree_finding {
    char *path;
    bool is_folder;
    bool has_more;      /* Its scan found more than it reports. */
    int64_t changed_us; /* Its ctime, which the sandbox cannot set. */
    uint64_t ticket;    /* The last that its scan covers. */
    uint64_t appeared;  /* The ticket of the scan asked for when its folder appeared; 0 in a scan of everything. */
};

struct tree_rules {
    int max_depth;
    size_t max_folders, borrowed_folders; /* As in struct subscriber. */
    /* Optional, and safe on any thread: folders to leave out. */
    bool (*skips_folder)(const char *name);
    /* An inotify event, with its path below the top. It must not destroy the watch or catch up. */
    void (*event)(void *arg, const char *path, uint32_t mask, uint32_t cookie);
    /* What a scan came across. The same holds for it. */
    void (*found)(void *arg, const struct tree_finding *finding);
    /* A scan is over, and with it all tickets up to `ticket`. `err` is set if the top could not be opened. */
    void (*scanned)(void *arg, uint64_t ticket, const struct error *err);
};

/* Watches nothing until the first scan. `root->fd` is borrowed until tree_watch_destroy. */
struct tree_watch *tree_watch_new(struct file_watcher *watcher, const struct file_root *root, const char *top,
                                  const struct tree_rules *rules, void *arg);
/* Stops the callbacks. Allowed inside `scanned`; safe to repeat. */
void tree_watch_destroy(struct tree_watch **address);

/* Asks for a scan of everything, which reports what has changed since `since_us`. Returns its ticket. */
uint64_t tree_watch_scan(struct tree_watch *self, int64_t since_us);
/* Delivers the events that have happened until now. Returns the latest ticket; they count from 1. */
uint64_t tree_watch_catch_up(struct tree_watch *self);
/* Whether every folder is watched: false after lost events until the next scan of everything, and at a limit. */
bool tree_watch_is_complete(const struct tree_watch *self);
