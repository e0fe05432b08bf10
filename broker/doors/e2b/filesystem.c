/* The file routes of a sandbox: /files, and the Connect service filesystem.Filesystem. */
#include "broker/doors/e2b/visit.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/upload.h"
#include "broker/doors/e2b/watchers.h"
#include "sandbox/files/files.h"

#include <string.h>

#define ENTRIES_PER_PAGE 5000
#define MAX_LISTED_ENTRIES 50000

static json_t *path_argument(const struct visit *visit, const char *given)
{
    auto_free char *path = visit_absolute_path(visit, given ? given : "");
    return json_text(path);
}

static json_t *path_arguments(const struct visit *visit)
{
    return json_pack("{so}", "path", path_argument(visit, json_get_text(visit->body, "path")));
}

/* E2B gives a link's target as an absolute path. NULL for any other entry. */
static json_t *link_target(const struct visit *visit, const json_t *entry)
{
    const char *target = json_get_text(entry, "link_target");
    if (!target)
        return NULL;
    auto_free char *joined =
        *target == '/' ? xstrdup(target) : xasprintf("%s/../%s", json_get_text(entry, "path"), target);
    return path_argument(visit, joined);
}

static json_t *describe_entry(const struct visit *visit, const json_t *entry)
{
    const char *type = json_get_text(entry, "type");
    bool is_folder = strcmp(type, "folder") == 0, is_link = strcmp(type, "symlink") == 0;
    int mode = (int)json_get_integer(entry, "mode", 0) & 0777;
    char permissions[] = "-rwxrwxrwx";
    if (is_folder || is_link)
        permissions[0] = is_folder ? 'd' : 'L';
    for (int bit = 0; bit < 9; bit++)
        if (!(mode & (0400 >> bit)))
            permissions[1 + bit] = '-';
    /* A link has the type of what it leads to: older SDKs drop entries of any other type. */
    bool opens_as_folder = is_folder || json_get_bool(entry, "leads_to_folder");
    return json_pack("{sO sO ss so si ss ss ss sO so*}", "name", json_object_get(entry, "name"), "path",
                     json_object_get(entry, "path"), "type", opens_as_folder ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE",
                     "size", json_textf("%lld", (long long)json_get_integer(entry, "size", 0)), "mode", mode,
                     "permissions", permissions, "owner", "user", "group", "user", "modifiedTime",
                     json_object_get(entry, "modified_at"), "symlinkTarget", link_target(visit, entry));
}

static void reply_entry(struct visit *visit, const json_t *entry)
{
    visit_reply(visit, 200, json_pack("{so}", "entry", describe_entry(visit, entry)));
}

/* exists() must be false, not an error, for a path below a file. */
static void on_stat_failed(struct visit *visit, const struct error *err)
{
    if (strcmp(err->code, "not_a_folder") == 0)
        visit_refuse_with(visit, ERR_NOT_FOUND, "%s", err->message);
    else
        visit_refuse(visit, err);
}

static void handle_stat(struct visit *visit)
{
    visit_call(visit, "stat_file", path_arguments(visit),
               (struct step){ .done = reply_entry, .failed = on_stat_failed });
}

static void handle_make_folder(struct visit *visit)
{
    visit_call(visit, "make_folder", path_arguments(visit), (struct step){ .done = reply_entry });
}

static void handle_move(struct visit *visit)
{
    json_t *args = json_pack("{so so}", "path", path_argument(visit, json_get_text(visit->body, "source")),
                             "destination", path_argument(visit, json_get_text(visit->body, "destination")));
    visit_call(visit, "move_file", args, (struct step){ .done = reply_entry });
}

static void on_remove_failed(struct visit *visit, const struct error *err)
{
    if (strcmp(err->code, "file_not_found") == 0)
        visit_reply(visit, 200, json_object());
    else
        visit_refuse(visit, err);
}

static void handle_remove(struct visit *visit)
{
    visit_call(visit, "delete_file", path_arguments(visit), (struct step){ .failed = on_remove_failed });
}

static void list_page(struct visit *visit, const char *cursor);

static void on_page(struct visit *visit, const json_t *page)
{
    size_t index = 0;
    const json_t *entry = NULL;
    json_array_foreach (json_object_get(page, "entries"), index, entry)
        json_array_append_new(visit->kept, describe_entry(visit, entry));
    const char *cursor = json_get_text(page, "next_cursor");
    if (!cursor)
        visit_reply(visit, 200, json_pack("{sO}", "entries", visit->kept));
    else if (json_array_size(visit->kept) < MAX_LISTED_ENTRIES)
        list_page(visit, cursor);
    else
        visit_refuse_with(visit, ERR_TOO_LARGE, "a listing holds at most %d entries", MAX_LISTED_ENTRIES);
}

static void list_page(struct visit *visit, const char *cursor)
{
    int64_t depth = json_get_integer(visit->body, "depth", 1);
    depth = depth < 1 ? 1 : depth > FILES_MAX_DEPTH ? FILES_MAX_DEPTH : depth;
    json_t *args = path_arguments(visit);
    json_object_update_new(args,
                           json_pack("{si si ss*}", "depth", (int)depth, "limit", ENTRIES_PER_PAGE, "cursor", cursor));
    visit_call(visit, "list_files", args, (struct step){ .done = on_page });
}

static void handle_list(struct visit *visit)
{
    visit->kept = json_array();
    list_page(visit, NULL);
}

/* The type stays application/octet-stream: a browser must never run a sandbox's page under the broker's origin. */
static void on_download_event(struct visit *visit, const char *type, const json_t *event)
{
    (void)event;
    if (strcmp(type, "download") != 0)
        return;
    auto_buffer struct buffer disposition = { 0 };
    buffer_append_text(&disposition, "attachment; filename*=UTF-8''");
    percent_encode(&disposition, basename(json_string_value(visit->kept)), "");
    http_add_header(visit->request, "Content-Disposition", disposition.data);
}

static void on_downloaded(struct visit *visit, const json_t *listing)
{
    if (listing)
        visit_refuse_with(visit, ERR_INVALID, "%.400s is a directory", json_string_value(visit->kept));
    else
        http_stream_end(visit->request);
}

static void handle_download(struct visit *visit)
{
    visit->kept = path_argument(visit, http_query(visit->request, "path"));
    visit_call(visit, "read_file", json_pack("{sO si}", "path", visit->kept, "limit", 1),
               (struct step){ .event = on_download_event, .done = on_downloaded, .options.downloads = true });
}

#define SERVICE "/filesystem.Filesystem/"

const struct route e2b_filesystem_routes[] = {
    { "GET", "/files", PLANE_FILES, .handle = handle_download },
    { "POST", "/files", PLANE_FILES, .handle = upload_handle, .reads_own_body = true },
    { "POST", SERVICE "Stat", PLANE_RPC, .handle = handle_stat },
    { "POST", SERVICE "ListDir", PLANE_RPC, .handle = handle_list },
    { "POST", SERVICE "MakeDir", PLANE_RPC, .handle = handle_make_folder },
    { "POST", SERVICE "Move", PLANE_RPC, .handle = handle_move },
    { "POST", SERVICE "Remove", PLANE_RPC, .handle = handle_remove },
    { "POST", SERVICE "WatchDir", PLANE_RPC_STREAM, .handle = watchers_stream },
    { "POST", SERVICE "CreateWatcher", PLANE_RPC, .handle = watchers_create },
    { "POST", SERVICE "GetWatcherEvents", PLANE_RPC, .handle = watchers_poll },
    { "POST", SERVICE "RemoveWatcher", PLANE_RPC, .handle = watchers_remove },
    { 0 },
};
