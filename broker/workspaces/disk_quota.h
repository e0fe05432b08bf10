/* disk_quota.h: a limit on one folder that the file system enforces: a project quota on XFS and ext4, or a subvolume's
 * qgroup on Btrfs. Either needs root, and quotas that the operator has turned on. These block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Opens the folder `name` in `parent` with its limit lifted, or returns -1 if it can have none. A folder gets a quota
 * only while it is empty or absent, and is then made anew, so nothing else may use it. After -1 it may be absent. */
int disk_quota_open(int parent, const char *name);
/* `fd` came from disk_quota_open. Returns whether the folder can now hold no more than `bytes`. */
bool disk_quota_set(int fd, uint64_t bytes);
/* For a folder that is about to be deleted, whose limit would outlast it. */
void disk_quota_forget(int parent, const char *name);
