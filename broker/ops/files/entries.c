#include "broker/ops/files/entries.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/ops/files/bookmark.h"
#include "broker/ops/files/request.h"
#include "sandbox/files/walk.h"

#include <string.h>
#include <sys/stat.h>

static const char *type_name(mode_t mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "symlink" : "other";
}

static json_t *describe(const struct file_info *info, const char *path)
{
    char modified_at[TIMESTAMP_SIZE];
    clock_format(modified_at, info->modified_us);
    json_t *entry = json_pack("{so so ss sI si ss}", "name", file_name_spell(basename(path)), "path",
                              file_name_spell(path), "type", type_name(info->mode), "size", (json_int_t)info->size,
                              "mode", (int)(info->mode & 07777), "modified_at", modified_at);
    if (info->link_target) {
        json_object_set_new(entry, "link_target", file_name_spell(info->link_target));
        json_object_set_new(entry, "leads_to_folder", json_boolean(info->leads_to_folder));
    }
    if (info->attributes)
        json_object_set(entry, "attributes", info->attributes);
    return entry;
}

/* The form of a folder's path that the paths below it start with. */
static char *as_prefix(const char *spelling)
{
    auto_free char *path = file_name_bytes(spelling);
    size_t size = strcmp(path, ".") == 0 ? 0 : strlen(path);
    while (size > 1 && path[size - 1] == '/')
        size--;
    return xmemdup(path, size);
}

static void on_listed(void *arg, const struct file_listing *listing, const struct error *err)
{
    struct call *call = arg;
    auto_free struct walk_memory *memory = call->state;
    bookmark_keep(call->sandbox, *memory);
    if (err) {
        files_fail(call, err);
        return;
    }
    auto_free char *folder = as_prefix(files_path_of(call));
    json_t *entries = json_array();
    for (size_t i = 0; i < listing->count; i++) {
        auto_free char *path = path_below(folder, listing->entries[i].name);
        json_array_append_new(entries, describe(&listing->entries[i], path));
    }
    auto_buffer struct buffer cursor = { 0 };
    if (listing->truncated) {
        const char *last = listing->entries[listing->count - 1].name;
        hex_encode(&cursor, last, strlen(last));
    }
    call_reply(call, json_pack("{ss ss so ss? so*}", "path", files_path_of(call), "kind", "folder", "entries", entries,
                               "next_cursor", cursor.data, "ignored_count",
                               listing->hidden_count ? json_integer((json_int_t)listing->hidden_count) : NULL));
}

void files_reply_listing(struct call *call, int depth, size_t limit)
{
    const char *cursor = json_get_text(call->args, "cursor");
    auto_buffer struct buffer after = { 0 };
    if (cursor && hex_decode(&after, cursor, strlen(cursor)) < 0) {
        call_refuse(call, ERR_INVALID, "cursor: it is not the next_cursor of a listing");
        return;
    }
    struct file_root root = sandbox_file_root(call->sandbox);
    struct walk_memory *memory = call->state = xnew(struct walk_memory);
    *memory = bookmark_take(call->sandbox);
    struct listing_range range = { .depth = depth,
                                   .limit = limit,
                                   .reach = files_reach_of(call),
                                   .after = after.data,
                                   .hides_ignored = json_get_bool(call->args, "hide_ignored"),
                                   .memory = memory };
    auto_free char *path = files_bytes_of(call, "path");
    files_list(&root, path, range, on_listed, call);
}

void files_run_list(struct call *call)
{
    files_reply_listing(call, (int)json_get_integer(call->args, "depth", 1),
                        (size_t)json_get_integer(call->args, "limit", 1));
}

static void on_described(void *arg, const struct file_info *info, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        files_fail(call, err);
        return;
    }
    const char *destination = json_get_text(call->args, "destination");
    auto_free char *path = as_prefix(destination ? destination : files_path_of(call));
    if (call->operation->flags & OP_READ_ONLY)
        call_reply(call, describe(info, path));
    else
        files_reply_after_change(call, describe(info, path));
}

void files_run_stat(struct call *call)
{
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    files_stat(&root, path, files_reach_of(call), on_described, call);
}

void files_run_make_folder(struct call *call)
{
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    files_make_folder(&root, path, on_described, call);
}

void files_run_make_symlink(struct call *call)
{
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    auto_free char *target = files_bytes_of(call, "target");
    files_make_symlink(&root, path, target, on_described, call);
}

void files_run_move(struct call *call)
{
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    auto_free char *destination = files_bytes_of(call, "destination");
    files_move(&root, path, destination, on_described, call);
}

static void on_deleted(void *arg, const struct error *err)
{
    if (err)
        files_fail(arg, err);
    else
        call_reply(arg, NULL);
}

void files_run_delete(struct call *call)
{
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    files_remove(&root, path, on_deleted, call);
}
