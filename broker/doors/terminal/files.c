/* /files: what the model's file tools and the person's file browser do. */
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/notices.h"
#include "broker/doors/download.h"
#include "broker/doors/terminal/action.h"
#include "broker/doors/terminal/entries.h"
#include "broker/doors/upload.h"

#include <string.h>

#define MAX_TEXT_BYTES (4 << 20)
#define MAX_ENTRIES 10000

static const char *path_of(const struct visit *visit)
{
    return json_get_text(visit->params, "path");
}

/* Arguments for an operation that only looks. */
static json_t *looking_at(const char *path)
{
    return json_pack("{ss sb}", "path", path, "read_only_folders", true);
}

static void reply_with_path(struct visit *visit, const json_t *reply)
{
    json_t *answer = json_pack("{ss}", "path", path_of(visit));
    json_object_set(answer, "size", json_object_get(reply, "size"));
    visit_reply(visit, 200, answer);
}

/* The chat's folder */

static void get_folder(struct visit *visit)
{
    visit_reply(visit, 200,
                json_pack("{ss ss s{ss ss}}", "cwd", action_folder(visit), "home", TERMINAL_HOME, "root", "path",
                          TERMINAL_HOME, "label", "Home"));
}

static void on_folder_seen(struct visit *visit, const json_t *entry)
{
    if (strcmp(entry_type(entry), "directory") != 0) {
        visit_refuse_with(visit, ERR_NOT_FOUND, "%.400s is not a folder", path_of(visit));
        return;
    }
    action_set_folder(visit, path_of(visit));
    get_folder(visit);
}

static void set_folder(struct visit *visit)
{
    visit_call(visit, "stat_file", looking_at(action_path(visit, "path")), (struct step){ .done = on_folder_seen });
}

/* Reading */

static void on_listed(struct visit *visit, const json_t *listing)
{
    json_t *entries = json_array(), *entry = NULL;
    size_t index = 0;
    json_array_foreach (json_object_get(listing, "entries"), index, entry)
        json_array_append_new(entries, entry_describe(entry, "name", json_get_text(entry, "name")));
    visit_reply(visit, 200,
                json_pack("{sO so sb}", "dir", json_object_get(visit->params, "directory"), "entries", entries,
                          "truncated", json_get_text(listing, "next_cursor") != NULL));
}

static void list_folder(struct visit *visit)
{
    json_t *args = looking_at(action_path(visit, "directory"));
    json_object_set_new(args, "limit", json_integer(MAX_ENTRIES));
    visit_call(visit, "list_files", args, (struct step){ .done = on_listed });
}

static void reply_with_lines(struct visit *visit, const json_t *content)
{
    const char *text = json_string_value(content), *end = text + json_string_length(content), *from = end, *to = end;
    int64_t first = json_get_integer(visit->params, "start_line", 1),
            last = json_get_integer(visit->params, "end_line", INT64_MAX), count = 0;
    for (const char *line = text, *next = NULL; line < end; line = next) {
        next = memchr(line, '\n', (size_t)(end - line));
        next = next ? next + 1 : end;
        from = ++count == first ? line : from;
        to = count == last ? next : to;
    }
    visit_reply(visit, 200,
                json_pack("{ss sI so}", "path", path_of(visit), "total_lines", (json_int_t)count, "content",
                          json_bytes(from, to > from ? (size_t)(to - from) : 0)));
}

/* The person's editor saves what it was given, so a part or a repair of the text must never pass for the file. */
static void on_read(struct visit *visit, const json_t *page)
{
    const char *kind = json_get_text(page, "kind");
    const json_t *content = json_object_get(page, "content");
    auto_buffer struct buffer image = { 0 };
    struct error err;
    if (strcmp(kind, "folder") == 0) {
        visit_refuse_with(visit, ERR_NOT_FOUND, "%.400s is a folder", path_of(visit));
    } else if (strcmp(kind, "image") == 0 &&
               base64_decode(&image, json_string_value(content), json_string_length(content)) == 0) {
        http_reply(visit->request, 200, json_get_text(page, "mime_type"), image.data, image.size);
    } else if (strcmp(kind, "text") != 0 || notice_is(page, 0, NOTICE_FILE_NOT_UTF8)) {
        error_set(&err, ERR_INVALID, "%.400s is not UTF-8 text, nor an image of up to 20 MiB: open it with run_code",
                  path_of(visit));
        http_refuse_as(visit->request, 415, &err);
    } else if (json_is_integer(json_object_get(page, "next_offset"))) {
        visit_refuse_with(visit, ERR_TOO_LARGE, "%.400s is over %d MiB: read a part of it with run_command",
                          path_of(visit), MAX_TEXT_BYTES >> 20);
    } else {
        reply_with_lines(visit, content);
    }
}

static void read_file(struct visit *visit)
{
    json_t *args = looking_at(action_path(visit, "path"));
    json_object_set_new(args, "max_bytes", json_integer(MAX_TEXT_BYTES));
    visit_call(visit, "read_file", args, (struct step){ .done = on_read });
}

static void on_displayable(struct visit *visit, const json_t *entry)
{
    visit_reply(
        visit, 200,
        json_pack("{ss sb}", "path", path_of(visit), "exists", entry && strcmp(entry_type(entry), "file") == 0));
}

static void on_not_displayable(struct visit *visit, const struct error *err)
{
    if (err->kind == ERR_NOT_FOUND)
        on_displayable(visit, NULL);
    else
        visit_refuse(visit, err);
}

static void display_file(struct visit *visit)
{
    visit_call(visit, "stat_file", looking_at(action_path(visit, "path")),
               (struct step){ on_displayable, .failed = on_not_displayable });
}

/* Of what a browser can show. NULL for the rest. */
static const char *media_type_of(const char *path)
{
    static const char *const types[][2] = {
        { ".html", "text/html; charset=utf-8" },
        { ".htm", "text/html; charset=utf-8" },
        { ".css", "text/css" },
        { ".js", "text/javascript" },
        { ".mjs", "text/javascript" },
        { ".json", "application/json" },
        { ".txt", "text/plain; charset=utf-8" },
        { ".md", "text/markdown; charset=utf-8" },
        { ".csv", "text/csv; charset=utf-8" },
        { ".png", "image/png" },
        { ".jpg", "image/jpeg" },
        { ".jpeg", "image/jpeg" },
        { ".gif", "image/gif" },
        { ".webp", "image/webp" },
        { ".svg", "image/svg+xml" },
        { ".pdf", "application/pdf" },
        { ".mp3", "audio/mpeg" },
        { ".wav", "audio/wav" },
        { ".ogg", "audio/ogg" },
        { ".mp4", "video/mp4" },
        { ".webm", "video/webm" },
        { ".wasm", "application/wasm" },
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (strcasecmp(extension, types[i][0]) == 0)
            return types[i][1];
    return NULL;
}

static void on_view_event(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "download") == 0)
        download_begin_as(visit, event, media_type_of(path_of(visit)));
}

static void on_sent(struct visit *visit, const json_t *listing)
{
    if (listing)
        visit_refuse_with(visit, ERR_NOT_FOUND, "%.400s is a folder", path_of(visit));
    else
        http_stream_end(visit->request);
}

static void view_file(struct visit *visit)
{
    json_t *args = looking_at(action_path(visit, "path"));
    download_add_range(visit->request, args);
    visit_call(visit, "read_file", args, (struct step){ on_sent, .event = on_view_event, .downloads = true });
}

/* The path is in the URL, so that a page's relative links work. */
static void serve_file(struct visit *visit)
{
    json_object_set_new(visit->params, "path", json_textf("/%s", path_of(visit)));
    view_file(visit);
}

static void on_archive_event(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "download") != 0)
        return;
    /* Open WebUI reads only the plain form of the name. */
    auto_buffer struct buffer disposition = { 0 };
    buffer_append_text(&disposition, "attachment; filename=\"");
    percent_encode(&disposition, *basename(path_of(visit)) ? basename(path_of(visit)) : "download", " ");
    buffer_append_text(&disposition, ".zip\"");
    http_add_header(visit->request, "Content-Disposition", disposition.data);
    http_stream_begin(visit->request, 200, "application/zip", json_get_integer(event, "size", -1));
}

/* The size of the deepest folder above all the paths, with its last slash. */
static size_t common_folder_size(const json_t *paths)
{
    const char *first = json_string_value(json_array_get(paths, 0));
    size_t size = strlen(first);
    for (size_t i = 1; i < json_array_size(paths); i++)
        while (strncmp(first, json_string_value(json_array_get(paths, i)), size) != 0)
            size--;
    while (first[size - 1] != '/')
        size--;
    return size;
}

static void archive_files(struct visit *visit)
{
    json_t *paths = json_object_get(visit->params, "paths"), *path = NULL;
    size_t index = 0;
    json_array_foreach (paths, index, path) {
        auto_free char *absolute = action_resolve(visit, json_string_value(path));
        json_string_set(path, absolute);
    }
    const char *first = json_string_value(json_array_get(paths, 0));
    size_t folder_size = common_folder_size(paths);
    bool is_alone = json_array_size(paths) == 1, is_whole_folder = is_alone && folder_size == 1;
    json_object_set_new(visit->params, "path", json_string(is_alone ? first : ""));
    json_t *only = json_array();
    json_array_foreach (is_whole_folder ? NULL : paths, index, path)
        json_array_append_new(only, json_string(json_string_value(path) + folder_size));
    visit_call(visit, "read_archive",
               json_pack("{so so ss}", "path", json_bytes(first, is_whole_folder ? strlen(first) : folder_size), "only",
                         only, "format", "zip"),
               (struct step){ on_sent, .event = on_archive_event, .downloads = true });
}

/* Changing */

static void write_file(struct visit *visit)
{
    action_path(visit, "path");
    visit_call(visit, "write_file", json_copy(visit->params), (struct step){ .done = reply_with_path });
}

static void on_not_replaced(struct visit *visit, const struct error *err)
{
    if (err->kind == ERR_CONFLICT)
        http_refuse_as(visit->request, 400, err);
    else
        visit_refuse(visit, err);
}

static void replace_content(struct visit *visit)
{
    json_t *edits = json_array(), *each = NULL;
    size_t index = 0;
    json_array_foreach (json_object_get(visit->params, "replacements"), index, each)
        json_array_append_new(edits, json_pack("{sO sO sO* sO* sO*}", "old_text", json_object_get(each, "target"),
                                               "new_text", json_object_get(each, "replacement"), "replace_all",
                                               json_object_get(each, "allow_multiple"), "start_line",
                                               json_object_get(each, "start_line"), "end_line",
                                               json_object_get(each, "end_line")));
    visit_call(visit, "apply_edits", json_pack("{ss so}", "path", action_path(visit, "path"), "edits", edits),
               (struct step){ reply_with_path, .failed = on_not_replaced });
}

static void on_folder_made(struct visit *visit, const json_t *entry)
{
    if (strcmp(entry_type(entry), "directory") == 0)
        reply_with_path(visit, NULL);
    else
        visit_refuse_with(visit, ERR_INVALID, "%.400s is a file", path_of(visit));
}

static void on_folder_not_made(struct visit *visit, const struct error *err)
{
    if (strcmp(err->code, "already_exists") == 0)
        visit_call(visit, "stat_file", looking_at(path_of(visit)), (struct step){ .done = on_folder_made });
    else
        visit_refuse(visit, err);
}

static void make_folder(struct visit *visit)
{
    visit_call(visit, "make_folder", json_pack("{ss}", "path", action_path(visit, "path")),
               (struct step){ on_folder_made, .failed = on_folder_not_made });
}

static void reply_with_params(struct visit *visit, const json_t *unused)
{
    (void)unused;
    http_reply_json(visit->request, 200, visit->params);
}

static void on_doomed_seen(struct visit *visit, const json_t *entry)
{
    json_object_set_new(visit->params, "type", json_string(entry_type(entry)));
    visit_call(visit, "delete_file", json_pack("{ss}", "path", path_of(visit)),
               (struct step){ .done = reply_with_params });
}

static void delete_entry(struct visit *visit)
{
    visit_call(visit, "stat_file", looking_at(action_path(visit, "path")), (struct step){ .done = on_doomed_seen });
}

static void on_destination_taken(struct visit *visit, const json_t *entry)
{
    visit_refuse_with(visit, ERR_CONFLICT, "%.400s exists already", json_get_text(entry, "path"));
}

static void on_destination_free(struct visit *visit, const struct error *err)
{
    if (err->kind != ERR_NOT_FOUND)
        visit_refuse(visit, err);
    else
        visit_call(visit, "move_file",
                   json_pack("{ss sO}", "path", action_path(visit, "source"), "destination",
                             json_object_get(visit->params, "destination")),
                   (struct step){ .done = reply_with_params });
}

static void move_entry(struct visit *visit)
{
    visit_call(visit, "stat_file", looking_at(action_path(visit, "destination")),
               (struct step){ on_destination_taken, .failed = on_destination_free });
}

static json_t *place_upload(struct visit *visit, const char *filename, size_t earlier_files)
{
    if (filename && *basename(filename) && earlier_files == 0)
        return json_pack("{so}", "path", json_textf("%s/%s", action_path(visit, "directory"), basename(filename)));
    visit_refuse_with(visit, ERR_INVALID, "send a form with one part named \"file\", which has a filename");
    return NULL;
}

static void answer_upload(struct visit *visit, const json_t *written)
{
    http_reply_json(visit->request, 200, json_array_get(written, 0));
}

static void upload_file(struct visit *visit)
{
    static const struct upload_style style = { place_upload, answer_upload };
    upload_begin(visit, &style);
}

// clang-format off
#define FILE_FIELD PATH_FIELD("path", .required = true, .min = 1, .help = "Absolute, or relative to the current folder.")
#define LINE_FIELDS { "start_line", FIELD_INTEGER, .min = 1, .help = "The first line; lines count from 1." }, \
                    { "end_line", FIELD_INTEGER, .min = 1, .help = "The last line." }

static const struct field replacement_field = { .type = FIELD_OBJECT, FIELDS(
    { "target", FIELD_TEXT, .required = true, .min = 1, .help = "Exactly as in the file." },
    { "replacement", FIELD_TEXT, .required = true },
    LINE_FIELDS,
    { "allow_multiple", FIELD_BOOLEAN, .help = "Replace every match. Otherwise there must be just one." }) };

static const struct action upload_action = { upload_file, FIELDS(PATH_FIELD("directory", .required = false)) };

const struct route terminal_file_routes[] = {
    ACTION("GET", "/files/list", list_folder, .tool = "list_files", .help = "List a folder.",
           FIELDS(PATH_FIELD("directory", .help = "By default, the current one."))),
    ACTION("GET", "/files/read", read_file, .tool = "read_file",
           .help = "Read a text file or some of its lines, or look at an image. The user sees neither.",
           FIELDS(FILE_FIELD, LINE_FIELDS)),
    ACTION("GET", "/files/display", display_file, .tool = "display_file",
           .help = "Show a file to the user, who can then download it. You do not get its content.", FIELDS(FILE_FIELD)),
    ACTION("POST", "/files/write", write_file, .tool = "write_file", .help = "Create or replace a text file, and its folders.",
           FIELDS(FILE_FIELD, { "content", FIELD_TEXT, .required = true })),
    ACTION("POST", "/files/replace", replace_content, .tool = "replace_file_content",
           .help = "Replace exact pieces of a text file, in order. If one fails, the file stays as it was.",
           FIELDS(FILE_FIELD, { "replacements", FIELD_ARRAY, .required = true, .min = 1, .max = 100, .item = &replacement_field })),
    ACTION("GET", "/files/cwd", .run = get_folder),
    ACTION("POST", "/files/cwd", set_folder, FIELDS(FILE_FIELD)),
    ACTION("GET", "/files/view", view_file, FIELDS(FILE_FIELD)),
    ACTION("GET", "/files/serve/{path}", serve_file, FIELDS(FILE_FIELD)),
    ACTION("POST", "/files/archive", archive_files,
           FIELDS({ "paths", ARRAY_OF(.type = FIELD_STRING, .max = 4000), .required = true, .min = 1, .max = 1000 })),
    ACTION("POST", "/files/mkdir", make_folder, FIELDS(FILE_FIELD)),
    ACTION("DELETE", "/files/delete", delete_entry, FIELDS(FILE_FIELD)),
    ACTION("POST", "/files/move", move_entry,
           FIELDS(PATH_FIELD("source", .required = true, .min = 1), PATH_FIELD("destination", .required = true, .min = 1))),
    { "POST", "/files/upload", action_serve, .detail = &upload_action, .reads_own_body = true },
    { 0 },
};
// clang-format on
