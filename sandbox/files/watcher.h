/* watcher.h: the one inotify instance that all sandboxes share, since a user may have only 128. Loop thread only. */
#pragma once

#include "base/error.h"

#include <uv.h>

struct file_watcher;

/* Never fails: without inotify, trackers scan and folder watches are refused. */
struct file_watcher *file_watcher_new(uv_loop_t *loop);
/* Reads the changes made until now. Folder watches report them on the next turn of the loop. */
void file_watcher_catch_up(struct file_watcher *self);
/* Trackers and watches that remain hear nothing more, and must still be destroyed. Safe to repeat. */
void file_watcher_destroy(struct file_watcher **address);
