#include "broker/snapshots/snapshot_folders.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/snapshots/manifest.h"

#include <inttypes.h>
#include <string.h>

#define SNAPSHOTS "snapshots"

/* A folder is called ID or ID.NAME, so that one rename gives a snapshot both. */
static bool is_called(const char *entry, const char *which)
{
    size_t id_size = strcspn(entry, ".");
    return (strlen(which) == id_size && strncmp(entry, which, id_size) == 0) ||
           (entry[id_size] && strcmp(entry + id_size + 1, which) == 0);
}

static json_t *identify(const char *path)
{
    const char *entry = strchr(path, '/') + 1, *dot = strchrnul(entry, '.');
    return json_pack("{so so}", "snapshot_id", json_bytes(entry, (size_t)(dot - entry)), "name",
                     json_text(*dot ? dot + 1 : NULL));
}

json_t *snapshot_describe(const struct save_folder *folder, const json_t *manifest)
{
    json_t *description = identify(folder->path);
    json_object_update_new(description, manifest_describe(manifest));
    return description;
}

int snapshot_check_room(const struct save_folder *folder, const char *name, struct error *err)
{
    auto_strings struct strings entries = { 0 };
    int64_t most = storage_limits(folder->storage)->snapshots_per_key;
    if (name && strncmp(name, SNAPSHOT_ID_PREFIX, strlen(SNAPSHOT_ID_PREFIX)) == 0)
        return error_set(err, ERR_INVALID, "name: only ids start with " SNAPSHOT_ID_PREFIX);
    if (list_names(folder->key_fd, SNAPSHOTS, &entries, err) < 0)
        return -1;
    for (size_t i = 0; name && i < entries.count; i++)
        if (is_called(entries.items[i], name))
            return error_set_code(err, ERR_CONFLICT, "snapshot_exists", "there is already a snapshot named %s", name);
    if ((int64_t)entries.count >= most)
        return error_set_code(err, ERR_FORBIDDEN, "quota_exceeded",
                              "this key may have %" PRId64 " snapshots (the setting snapshots.per_key): delete one",
                              most);
    return 0;
}

json_t *snapshot_publish(struct save_folder *folder, const json_t *manifest, const char *name, struct error *err)
{
    if (save_folder_commit(folder, manifest, err) < 0)
        return NULL;
    /* Ids sort by age. */
    char random[13];
    random_hex(random, sizeof random);
    auto_free char *path = xasprintf(SNAPSHOTS "/" SNAPSHOT_ID_PREFIX "%014" PRIx64 "%s%s%s", (uint64_t)clock_unix_us(),
                                     random, name ? "." : "", name ? name : "");
    auto_fd int key_lock = storage_lock_key(folder->key_fd, err);
    if (key_lock < 0 || snapshot_check_room(folder, name, err) < 0 || save_folder_move(folder, path, err) < 0)
        return NULL;
    return snapshot_describe(folder, manifest);
}

static int list_entries(struct storage *storage, const char *key_id, struct strings *entries, struct error *err)
{
    auto_fd int key_fd = storage_open_key(storage, key_id, false, err);
    return key_fd >= 0 ? list_names(key_fd, SNAPSHOTS, entries, err) : err->kind == ERR_NOT_FOUND ? 0 : -1;
}

static int open_named(struct save_folder *folder, struct storage *storage, const char *key_id, const char *which,
                      enum save_access access, struct error *err)
{
    auto_strings struct strings entries = { 0 };
    if (list_entries(storage, key_id, &entries, err) < 0)
        return -1;
    for (size_t i = 0; i < entries.count; i++) {
        if (!is_called(entries.items[i], which))
            continue;
        auto_free char *path = xasprintf(SNAPSHOTS "/%s", entries.items[i]);
        int result = save_folder_open(folder, storage, key_id, path, access, err);
        if (result == 0 || err->kind != ERR_NOT_FOUND)
            return result;
    }
    error_set_code(err, ERR_NOT_FOUND, "snapshot_not_found", "there is no snapshot with the id or name \"%s\"", which);
    return -1;
}

static json_t *read_manifest(const struct save_folder *folder, struct error *err)
{
    json_t *manifest = save_folder_read_manifest(folder, err);
    if (!manifest && err->kind == ERR_NOT_FOUND)
        error_damaged(err, "its manifest is missing");
    return manifest;
}

json_t *snapshot_open(struct save_folder *folder, struct storage *storage, const char *key_id, const char *which,
                      struct error *err)
{
    return open_named(folder, storage, key_id, which, SAVE_READ, err) < 0 ? NULL : read_manifest(folder, err);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

json_t *snapshot_list(struct storage *storage, const char *key_id, struct error *err)
{
    auto_strings struct strings entries = { 0 };
    if (list_entries(storage, key_id, &entries, err) < 0)
        return NULL;
    if (entries.count > 1)
        qsort(entries.items, entries.count, sizeof *entries.items, compare_entries);
    json_t *list = json_array();
    for (size_t i = 0; i < entries.count; i++) {
        auto_free char *path = xasprintf(SNAPSHOTS "/%s", entries.items[i]);
        auto_save_folder struct save_folder folder = SAVE_FOLDER_CLOSED;
        struct error fault;
        bool opened = save_folder_open(&folder, storage, key_id, path, SAVE_READ, &fault) == 0;
        if (!opened && fault.kind == ERR_NOT_FOUND)
            continue;
        json_auto_t *manifest = opened ? read_manifest(&folder, &fault) : NULL;
        json_t *description = identify(path);
        if (manifest)
            json_object_update_new(description, manifest_describe(manifest));
        else
            json_object_set_new(description, "problem", json_text(fault.message));
        json_object_del(description, "lost");
        json_array_append_new(list, description);
    }
    return list;
}

json_t *snapshot_delete(struct storage *storage, const char *key_id, const char *which, struct error *err)
{
    auto_save_folder struct save_folder folder = SAVE_FOLDER_CLOSED;
    if (open_named(&folder, storage, key_id, which, SAVE_HOLD, err) < 0)
        return NULL;
    json_auto_t *identity = identify(folder.path);
    return save_folder_retire(&folder, err) < 0 ? NULL : take_ptr(&identity);
}
