/* claim.h: folders that belong to one living spawner, among those of other brokers.
 * The owner holds a lock on the folder, so one that can be locked was left by the dead. */
#pragma once

#include <stddef.h>

typedef void claim_clear_fn(int parent, const char *name);

/* Calls `clear` on what this user's dead spawners left in `parent`, then creates a locked folder there and writes
 * its path. The lock lasts as long as this process and its forks. Returns -1 with errno set. */
int claim_folder(const char *parent, claim_clear_fn *clear, char *path, size_t path_size);
