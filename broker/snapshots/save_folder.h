/* save_folder.h: one save or snapshot on disk. These block, and several processes may call them at once.
 *
 *   manifest   what it holds. Replacing this file is the commit.
 *   HASH       each blob that it needs: see blobs.h
 *   lock       locked by whoever may change the folder. Its content is a saver's marks.
 *
 * Saves that share a blob each have a hard link to it. So every folder is whole by itself, the file system counts the
 * uses, and nothing that is done to one save can take data from another. */
#pragma once

#include "broker/snapshots/storage.h"

#include <jansson.h>

#define SAVE_LOCK_BYTES 4096

/* Start with SAVE_FOLDER_CLOSED. */
struct save_folder {
    struct storage *storage;
    char *key_id;
    char *path; /* Below the key's folder. */
    int key_fd, fd, lock_fd;
};

#define SAVE_FOLDER_CLOSED ((struct save_folder){ .key_fd = -1, .fd = -1, .lock_fd = -1 })

enum save_access { SAVE_READ, SAVE_HOLD, SAVE_HOLD_OR_CREATE };

/* ERR_NOT_FOUND, or 409 save_in_use. A NULL `path` creates a folder in work/, which lasts only while it is held. */
MUST_USE int save_folder_open(struct save_folder *self, struct storage *storage, const char *key_id, const char *path,
                              enum save_access access, struct error *err);
/* Removes it if it is held and lies in work/. Safe to repeat. */
void save_folder_close(struct save_folder *self);
#define auto_save_folder __attribute__((cleanup(save_folder_close)))

/* 404 no_save if it has none. */
json_t *save_folder_read_manifest(const struct save_folder *self, struct error *err);

/* The rest are for a folder that is held. */

/* The manifest's blobs must be in the folder. */
MUST_USE int save_folder_commit(const struct save_folder *self, const json_t *manifest, struct error *err);
/* Removes the blobs that neither the manifest on disk nor the keys of `keep` name, and unfinished files. */
void save_folder_prune(const struct save_folder *self, json_t *keep);
/* Renames it, durably. Hold the key's lock. */
MUST_USE int save_folder_move(struct save_folder *self, const char *path, struct error *err);
/* Moves it to work/, so that it is gone in one step, and closing it frees its data. */
MUST_USE int save_folder_retire(struct save_folder *self, struct error *err);
