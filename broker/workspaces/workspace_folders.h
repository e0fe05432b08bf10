/* workspace_folders.h: named workspaces on disk. These block, and several processes may call them at once.
 *
 *   ROOT/KEY_ID/NAME/files/   what the sandbox sees
 *                    format   the layout's version; its date is the workspace's
 *                    lock     locked while the workspace is in use; its date is the last use */
#pragma once

#include "broker/workspaces/workspaces.h"

struct workspace_limits {
    int64_t bytes;     /* Of one workspace. */
    int64_t key_bytes; /* Of all a key's workspaces; 0 sets none. */
    int64_t count_per_key;
};

/* A new path: the `root` of the functions below. */
char *workspace_folders_root(const char *state_folder);

struct workspace *workspace_folder_acquire(const char *root, const char *key_id, const char *name,
                                           const struct workspace_limits *limits, struct error *err);
/* A new array. A NULL `key_id` lists every key's. */
json_t *workspace_folders_list(const char *root, const char *key_id, struct error *err);
MUST_USE int workspace_folder_delete(const char *root, const char *key_id, const char *name, struct error *err);
