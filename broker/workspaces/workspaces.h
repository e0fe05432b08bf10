/* workspaces.h: named folders that belong to a key and outlive sandboxes and the broker. They live in the state
 * folder and need no database, so a server and any number of `run` and `mcp` processes can share them.
 * Loop thread only. The work is done on the thread pool, and each callback runs exactly once, never inside the call. */
#pragma once

#include "base/schema.h"

#include <stdint.h>
#include <uv.h>

struct principal;
struct workspaces;

/* One sandbox's exclusive hold on a workspace. */
struct workspace {
    char *name;
    char *folder; /* The host folder to mount. */
    /* The most it may hold, and so the sandbox's disk limit: the least of what was asked for, the `workspaces.disk_mb`
     * setting and what the key's other workspaces leave of its disk quota, but at least 1. */
    int64_t disk_mb;
    int quota_fd;       /* -1 unless the file system can enforce that. */
    bool is_limit_hard; /* It does. */
    int lock_fd;
};

/* The config file's `workspaces` section: {disk_mb, per_key}. */
extern const struct field workspaces_settings[];

/* For a field: [A-Za-z0-9][A-Za-z0-9._-]{0,63} */
int check_workspace_name(const json_t *value, struct error *err);

/* A new string: the name of the save in which `cellblock mcp` keeps this workspace's variables. */
char *workspace_save_id(const char *name);

/* Touches no file. `settings` was checked against workspaces_settings; NULL means the defaults. */
struct workspaces *workspaces_new(uv_loop_t *loop, const char *state_folder, const json_t *settings);
/* Work under way goes on, and its callbacks still run. */
void workspaces_configure(struct workspaces *self, const json_t *settings);
void workspaces_destroy(struct workspaces **self);

/* Gets either `workspace`, which it then owns, or `err`: 409 `workspace_in_use`, 403 `quota_exceeded`, 507... */
typedef void workspace_acquired_fn(void *arg, struct workspace *workspace, const struct error *err);
/* Makes the workspace on first use. */
void workspaces_acquire(struct workspaces *self, const struct principal *owner, const char *name, int64_t disk_mb,
                        workspace_acquired_fn *done, void *arg);
/* Has the file system enforce the limit, and hands the workspace back, with no error. It needs a `quota_fd`. Call it
 * once the jail is ready: on Btrfs, the files of a full workspace could not be given to the jail's user. */
void workspaces_enforce_limit(struct workspaces *self, struct workspace *workspace, workspace_acquired_fn *done,
                              void *arg);
/* Call once the sandbox's processes are gone, and before answering its deletion. Clears the pointer. Safe on NULL. */
void workspace_release(struct workspace **self);

/* Gets either `result` (borrowed) or `err`. */
typedef void workspaces_fn(void *arg, json_t *result, const struct error *err);
/* An array of {name, key_id, size_bytes, in_use, created_at, last_used_at}. A NULL `key_id` lists every key's. */
void workspaces_list(struct workspaces *self, const char *key_id, workspaces_fn *done, void *arg);
/* 404 if there is none; 409 while it is in use. The result is NULL. */
void workspaces_delete(struct workspaces *self, const char *key_id, const char *name, workspaces_fn *done, void *arg);
