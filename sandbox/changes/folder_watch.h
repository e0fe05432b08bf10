/* folder_watch.h: a live account of what happens in a folder of a sandbox. Loop thread only. */
#pragma once

#include "sandbox/changes/watcher.h"
#include "sandbox/files/files.h"

struct folder_watch;

/* Each may destroy the watch. */
struct folder_watch_events {
    /* Every change from now on will be reported. */
    void (*ready)(void *arg);
    /* `kind` is "create", "write", "remove", "rename" (for the old name) or "chmod". `path` lies below the folder. */
    void (*changed)(void *arg, const char *kind, const char *path);
    /* The folder cannot be watched, or changes were lost. Nothing follows. */
    void (*failed)(void *arg, const struct error *err);
};

/* `root->fd` is borrowed until folder_watch_destroy. No callback runs inside these functions. */
struct folder_watch *folder_watch_new(struct file_watcher *watcher, const struct file_root *root, const char *path,
                                      bool recursive, const struct folder_watch_events *events, void *arg);
/* Safe to repeat. */
void folder_watch_destroy(struct folder_watch **address);
