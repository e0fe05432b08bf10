/* disk_use.h: how much space a jail takes, and what follows when a watched workspace passes its limit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct disk_limit {
    uint64_t bytes;
    uint64_t tolerated_bytes; /* What the workspace held when it was last found over its limit, or at the start. */
    int strikes;
};

/* Of the whole file system that `fd` is on, or 0. */
uint64_t disk_use_of_file_system(int fd);
/* Walks `folder`, and adds the deleted files that the processes in the jail's `proc` hold open. */
uint64_t disk_use_of_folder(int folder, int proc);

/* Takes a new measurement. False means that the jail's processes must be killed, which is a strike. */
bool disk_limit_tolerates(struct disk_limit *self, uint64_t used);
/* `used_after` is measured after the kill, so that what was written during the walk is part of this strike and not the
 * next. Returns whether the jail may go on. */
bool disk_limit_strike(struct disk_limit *self, uint64_t used, uint64_t used_after);
