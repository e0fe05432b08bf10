/* snapshot_folders.h: a key's snapshots on disk, by id and by name. These block, and several processes may call them at
 * once. Descriptions, `which` and the errors are as in snapshots.h. */
#pragma once

#include "broker/snapshots/save_folder.h"

#define SNAPSHOT_ID_PREFIX "snap_"

/* Makes a snapshot of `folder`, which is in work/ and has the blobs. `name` may be NULL. Returns its description. */
json_t *snapshot_publish(struct save_folder *folder, const json_t *manifest, const char *name, struct error *err);
/* Fails as snapshot_publish would for the name or the count, so that no work is wasted. */
MUST_USE int snapshot_check_room(const struct save_folder *folder, const char *name, struct error *err);

/* Opens it for reading, and returns its manifest. */
json_t *snapshot_open(struct save_folder *folder, struct storage *storage, const char *key_id, const char *which,
                      struct error *err);
json_t *snapshot_describe(const struct save_folder *folder, const json_t *manifest);
json_t *snapshot_list(struct storage *storage, const char *key_id, struct error *err);
json_t *snapshot_delete(struct storage *storage, const char *key_id, const char *which, struct error *err);
