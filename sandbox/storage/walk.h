/* walk.h: visiting a tree that untrusted code made. It follows no link, and takes any depth with few descriptors. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Removes `name` in `parent` and all it holds, as far as it can. */
void walk_remove(int parent, const char *name);
/* Gives `folder` and all it holds to an owner. Returns -1 with errno set if any change failed. */
int walk_chown(int folder, uid_t uid, gid_t gid);
/* The space used under `folder`. Each entry counts for at least a block, so that empty files are bounded too. */
uint64_t walk_size(int folder);
