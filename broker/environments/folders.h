/* folders.h: environments on disk, shared by every broker and command that uses one state folder. These block.
 *
 *     environments/NAME/environment.json   the manifest. It is written last: without it there is no environment
 *     environments/NAME/ID/                the software. ID is new for each build
 *
 * The folder NAME is also the lock: exclusive while it is built or deleted, shared while it is in use. One that has
 * neither a manifest nor a lock is what a killed build left. */
#pragma once

#include "base/schema.h"

#define ENVIRONMENT_ID_SIZE 17

/* What a build reports, which becomes the manifest's `contents`. */
extern const struct field environment_contents_fields[];

int check_environment_name(const json_t *value, struct error *err);

/* Returns a descriptor that holds the shared lock, and a new manifest. Fails with "environment_not_found" or
 * "environment_not_ready". */
MUST_USE int environment_folder_open(const char *root, const char *name, json_t **manifest, struct error *err);
/* The same manifest, with no lock that could hold up a deletion. */
json_t *environment_folder_read(const char *root, const char *name, struct error *err);
/* A new array of the folders' names, sorted. */
json_t *environment_folders_list(const char *root);

/* Makes an empty NAME/ID, and returns a descriptor that holds the exclusive lock. Fails with "environment_exists". */
MUST_USE int environment_folder_claim(const char *root, const char *name, const char *id, struct error *err);
/* Takes the software from the build's user, syncs it, and writes the manifest. */
MUST_USE int environment_folder_publish(const char *root, const char *name, const char *id, const char *kind,
                                        const json_t *contents, struct error *err);
/* For the holder of the exclusive lock. */
void environment_folder_discard(const char *root, const char *name);
/* Fails with "environment_not_found" or "environment_in_use". */
MUST_USE int environment_folder_delete(const char *root, const char *name, struct error *err);
/* Removes what killed builds left. */
void environment_folders_sweep(const char *root);
