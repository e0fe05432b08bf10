/* storage.h: the folder that holds every key's saved data, and the count of how much that is. Safe on any thread, and
 * whatever touches the disk blocks.
 *
 *   ROOT/KEY_ID/blobs/HASH             a further name for each blob, by which a later save finds it
 *               sandboxes/ID/          a sandbox's last save: see save_folder.h
 *               snapshots/ID[.NAME]/   a snapshot, of the same form
 *               work/RANDOM/           one that is being made or removed
 *               lock                   held for a moment to make, claim or rename any of those folders */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#include <stdint.h>

/* A key's folder is renamed to this and a random ending, and then emptied. No key's id starts so. */
#define REMOVED_KEY_PREFIX ".removed-"

struct storage;

/* 0 sets none. They may be changed at any time. */
struct storage_limits {
    _Atomic int64_t key_bytes, total_bytes, snapshots_per_key;
};

/* Touches no file. */
struct storage *storage_new(const char *state_folder);
void storage_free(struct storage *self);
const char *storage_root(const struct storage *self);
struct storage_limits *storage_limits(struct storage *self);

/* A descriptor of the key's folder. Without `create`, ERR_NOT_FOUND if the key has saved nothing. */
MUST_USE int storage_open_key(struct storage *self, const char *key_id, bool create, struct error *err);
/* A descriptor that holds the key's lock until it is closed. */
MUST_USE int storage_lock_key(int key_fd, struct error *err);
/* From now on this process neither opens its folder nor gives it room. It does not block. */
void storage_close_key(struct storage *self, const char *key_id);
/* Opens KEY_ID/`path` through a read-only mount, so that the descriptor may go into a sandbox. */
MUST_USE int storage_open_sealed(struct storage *self, const char *key_id, const char *path, struct error *err);

/* What a file of that size counts for. */
int64_t storage_cost(int64_t size);
/* Counts `bytes` more, or fails with 403 quota_exceeded or 507 no_space. `fd` is anything on that disk. */
MUST_USE int storage_reserve(struct storage *self, const char *key_id, int fd, int64_t bytes, struct error *err);
/* Counts them with no check. They may be negative. */
void storage_count(struct storage *self, const char *key_id, int64_t bytes);
/* Other processes and crashes put the count out. Call these before and after adding up what is on the disk. */
int64_t storage_begin_recount(struct storage *self, const char *key_id);
void storage_end_recount(struct storage *self, const char *key_id, int64_t counted_before, int64_t found);

/* The figures for metrics. None of these blocks. */
enum storage_figure { STORAGE_BYTES, STORAGE_WRITTEN_BYTES, STORAGE_REFUSALS, STORAGE_DAMAGE, STORAGE_FIGURE_COUNT };
void storage_note(struct storage *self, enum storage_figure figure, int64_t amount);
int64_t storage_figure(struct storage *self, enum storage_figure figure);

/* Appends the names in `path` below `folder_fd`. A missing folder has none. */
MUST_USE int list_names(int folder_fd, const char *path, struct strings *names, struct error *err);
/* Makes its names durable. Returns -1 with errno set. */
MUST_USE int sync_folder(int folder_fd, const char *path);
