/* The file routes of a sandbox: /files, and the Connect service filesystem.Filesystem. */
#include "broker/doors/e2b/planes.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/entries.h"
#include "broker/doors/e2b/files/watchers.h"
#include "broker/doors/upload.h"

#include <string.h>

#define ENTRIES_PER_PAGE 5000
#define MAX_PAGES 10

static json_t *path_argument(const struct visit *visit, const char *given)
{
    auto_free char *path = entries_absolute_path(visit->pass.home, given);
    return json_text(path);
}

static json_t *path_arguments(const struct visit *visit)
{
    return json_pack("{so}", "path", path_argument(visit, json_get_text(visit->body, "path")));
}

static void reply_entry(struct visit *visit, const json_t *entry)
{
    visit_reply(visit, 200, json_pack("{so}", "entry", entries_describe(entry)));
}

/* As in E2B, a program may look at whatever its commands could. */
static json_t *reading_arguments(const char *home, const char *given)
{
    auto_free char *path = entries_absolute_path(home, given);
    return json_pack("{ss sb}", "path", path, "read_only_folders", true);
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
    visit_call(visit, "stat_file", reading_arguments(visit->pass.home, json_get_text(visit->body, "path")),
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
        json_array_append_new(visit->kept, entries_describe(entry));
    size_t *pages = visit->state;
    const char *cursor = json_get_text(page, "next_cursor");
    if (!cursor)
        visit_reply(visit, 200, json_pack("{sO}", "entries", visit->kept));
    else if (++*pages < MAX_PAGES)
        list_page(visit, cursor);
    else
        visit_refuse_with(visit, ERR_TOO_LARGE, "a listing holds at most %d entries, and fewer with much metadata",
                          MAX_PAGES * ENTRIES_PER_PAGE);
}

static void list_page(struct visit *visit, const char *cursor)
{
    int64_t depth = json_get_integer(visit->body, "depth", 1);
    int64_t deepest = (int64_t)schema_find(operation_named("list_files")->fields, "depth")->max;
    depth = depth < 1 ? 1 : depth > deepest ? deepest : depth;
    json_t *args = reading_arguments(visit->pass.home, json_get_text(visit->body, "path"));
    json_object_update_new(args,
                           json_pack("{si si ss*}", "depth", (int)depth, "limit", ENTRIES_PER_PAGE, "cursor", cursor));
    visit_call(visit, "list_files", args, (struct step){ .done = on_page });
}

static void handle_list(struct visit *visit)
{
    visit->kept = json_array();
    visit->state = xnew(size_t);
    visit->free_state = free;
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
    visit_call(visit, "read_file", json_pack("{sO sb}", "path", visit->kept, "read_only_folders", true),
               (struct step){ .event = on_download_event, .done = on_downloaded, .downloads = true });
}

static json_t *place_upload(struct visit *visit, const char *filename, size_t earlier_files)
{
    const char *in_url = http_query(visit->request, "path"), *path = in_url && *in_url ? in_url : filename;
    if (!path || !*path || (path == in_url && earlier_files > 0)) {
        visit_refuse_with(visit, ERR_INVALID, "%s",
                          path && *path ? "with a path in the URL, the form can hold only one file"
                                        : "the upload names no path");
        return NULL;
    }
    auto_free char *absolute = entries_absolute_path(visit->pass.home, path);
    return json_pack("{ss so*}", "path", absolute, "attributes", entries_requested_attributes(visit->request));
}

static void answer_upload(struct visit *visit, const json_t *written)
{
    json_auto_t *attributes = entries_requested_attributes(visit->request);
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(written); i++) {
        const char *path = json_get_text(json_array_get(written, i), "path");
        json_array_append_new(entries, json_pack("{ss ss ss so*}", "name", basename(path), "type", "file", "path", path,
                                                 "metadata", entries_metadata(attributes)));
    }
    visit_reply(visit, 200, entries);
}

static void handle_upload(struct visit *visit)
{
    static const struct upload_style style = { place_upload, answer_upload };
    upload_begin(visit, &style);
}

#define SERVICE "/filesystem.Filesystem/"

const struct route e2b_filesystem_routes[] = {
    { "GET", "/files", handle_download, .kind = PLANE_FILES },
    { "POST", "/files", handle_upload, .kind = PLANE_FILES, .reads_own_body = true },
    { "POST", SERVICE "Stat", handle_stat, .kind = PLANE_RPC },
    { "POST", SERVICE "ListDir", handle_list, .kind = PLANE_RPC },
    { "POST", SERVICE "MakeDir", handle_make_folder, .kind = PLANE_RPC },
    { "POST", SERVICE "Move", handle_move, .kind = PLANE_RPC },
    { "POST", SERVICE "Remove", handle_remove, .kind = PLANE_RPC },
    { "POST", SERVICE "WatchDir", watchers_stream, .kind = PLANE_RPC_STREAM },
    { "POST", SERVICE "CreateWatcher", watchers_create, .kind = PLANE_RPC },
    { "POST", SERVICE "GetWatcherEvents", watchers_poll, .kind = PLANE_RPC },
    { "POST", SERVICE "RemoveWatcher", watchers_remove, .kind = PLANE_RPC },
    { 0 },
};

const struct route e2b_signed_url_routes[] = {
    { "GET", "", handle_download, .kind = PLANE_FILES },
    { "POST", "", handle_upload, .kind = PLANE_FILES, .reads_own_body = true },
    { 0 },
};
