/* operations.c: the rows for files and folders. */
#include "broker/ops/fields.h"
#include "broker/ops/files/archive.h"
#include "broker/ops/files/edit.h"
#include "broker/ops/files/entries.h"
#include "broker/ops/files/link.h"
#include "broker/ops/files/read.h"
#include "broker/ops/files/search.h"
#include "broker/ops/files/watch.h"
#include "broker/ops/files/write.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "sandbox/files/attributes.h"
#include "sandbox/files/files.h"
#include "sandbox/files/walk.h"

#include <string.h>

#define MAX_PATH_BYTES 4000
#define LISTING_MAX_ENTRIES 10000

/* The file layer keeps every path inside the sandbox. This only catches, early and in plain words, a relative path that
 * was meant to stay in the workspace and does not. */
static int check_path(const json_t *value, struct error *err)
{
    const char *path = json_string_value(value);
    int depth = 0;
    for (const char *name = path; *path != '/' && *name; name += strspn(name, "/")) {
        size_t size = strcspn(name, "/");
        if (size == 2 && strncmp(name, "..", size) == 0 && --depth < 0)
            return error_set(err, ERR_INVALID, "\"..\" leads outside the workspace");
        depth += strncmp(name, "..", size) != 0;
        name += size;
    }
    return 0;
}

#define PATH_HELP "Relative to the workspace, or absolute."
#define REQUIRED_PATH_FIELD(field_name)                                                                                \
    {                                                                                                                  \
        .name = (field_name), .type = FIELD_STRING, .required = true, .min = 1, .max = MAX_PATH_BYTES,                 \
        .check = check_path, .help = PATH_HELP                                                                         \
    }
#define PATH_FIELD                                                                                                     \
    {                                                                                                                  \
        .name = "path", .type = FIELD_STRING, .max = MAX_PATH_BYTES, .fallback = "\"\"", .check = check_path           \
    }
#define LISTING_CURSOR_FIELD(is_internal)                                                                              \
    {                                                                                                                  \
        .name = "cursor", .type = FIELD_STRING, .max = 32768, .internal = (is_internal)                                \
    }

#define READ_ONLY_FOLDERS_FIELD                                                                                        \
    {                                                                                                                  \
        .name = "read_only_folders", .type = FIELD_BOOLEAN, .internal = true,                                          \
        .help = "Also look in folders that the sandbox can only read, such as /usr."                                   \
    }

static const struct field attribute_field = { .type = FIELD_TEXT };
static const char *const encodings[] = { "utf8", "base64", NULL };

static const struct field write_fields[] = {
    SANDBOX_ID_FIELD,
    REQUIRED_PATH_FIELD("path"),
    { .name = "content", .type = FIELD_TEXT },
    { .name = "encoding", .type = FIELD_STRING, .choices = encodings, .fallback = "\"utf8\"" },
    { .name = "mode",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 0777,
      .internal = true,
      .help = "Permission bits, in decimal: 493 is rwxr-xr-x. Without it, those of the file that is replaced." },
    { .name = "attributes",
      .type = FIELD_MAP,
      .item = &attribute_field,
      .check = attributes_check,
      .internal = true,
      .help = "Extended attributes, named without \"user.\"." },
    { 0 },
};

static const struct field read_fields[] = {
    SANDBOX_ID_FIELD,
    PATH_FIELD,
    { .name = "offset", .type = FIELD_INTEGER, .min = 0, .max = 9e15, .help = "In bytes." },
    { .name = "max_bytes", .type = FIELD_INTEGER, .min = 16, .max = 9e15, .help = "The most to return." },
    { .name = "encoding", .type = FIELD_STRING, .choices = encodings, .help = "base64 gives exact bytes." },
    { .name = "start_line",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 9e15,
      .help = "Read by line, from this one. The first is 1." },
    { .name = "lines",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 9e15,
      .help = "How many; by default, as many as fit a page." },
    { .name = "limit",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = LISTING_MAX_ENTRIES,
      .internal = true,
      .help = "For a folder: entries a page." },
    LISTING_CURSOR_FIELD(true),
    { .name = "range", .type = FIELD_STRING, .internal = true, .help = "For raw bytes: as the Range header." },
    { .name = "if_range", .type = FIELD_STRING, .internal = true, .help = "As the If-Range header: an ETag." },
    HIDE_IGNORED_FIELD,
    READ_ONLY_FOLDERS_FIELD,
    { 0 },
};

static const struct field list_fields[] = {
    SANDBOX_ID_FIELD,
    PATH_FIELD,
    { .name = "depth", .type = FIELD_INTEGER, .min = 1, .max = FILES_MAX_DEPTH, .fallback = "1" },
    { .name = "limit",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = LISTING_MAX_ENTRIES,
      .fallback = "200",
      .internal = true },
    LISTING_CURSOR_FIELD(false),
    HIDE_IGNORED_FIELD,
    READ_ONLY_FOLDERS_FIELD,
    { 0 },
};

static const struct field edit_fields[] = {
    SANDBOX_ID_FIELD,
    REQUIRED_PATH_FIELD("path"),
    { .name = "old_text",
      .type = FIELD_TEXT,
      .required = true,
      .min = 1,
      .help = "Exactly as in the file, without line numbers." },
    { .name = "new_text", .type = FIELD_TEXT, .required = true },
    { .name = "replace_all", .type = FIELD_BOOLEAN, .help = "Otherwise old_text must match exactly once." },
    { 0 },
};

static const struct field edit_step_fields[] = {
    { .name = "old_text", .type = FIELD_TEXT, .required = true, .min = 1 },
    { .name = "new_text", .type = FIELD_TEXT, .required = true },
    { .name = "replace_all", .type = FIELD_BOOLEAN },
    { .name = "start_line", .type = FIELD_INTEGER, .min = 1, .help = "The first line to look in." },
    { .name = "end_line", .type = FIELD_INTEGER, .min = 1, .help = "The last." },
    { 0 },
};

static const struct field edits_fields[] = {
    SANDBOX_ID_FIELD,
    REQUIRED_PATH_FIELD("path"),
    { "edits", ARRAY_OF(.type = FIELD_OBJECT, .fields = edit_step_fields), .required = true, .min = 1, .max = 100 },
    { 0 },
};

static const struct field search_fields[] = {
    SANDBOX_ID_FIELD,
    { .name = "pattern",
      .type = FIELD_STRING,
      .required = true,
      .min = 1,
      .max = 10000,
      .help = "A regular expression of ripgrep's, for one line." },
    PATH_FIELD,
    { .name = "glob",
      .type = FIELD_STRING,
      .max = 1000,
      .help = "Only such files, as in *.py or src/**; a leading ! leaves them out." },
    { .name = "literal", .type = FIELD_BOOLEAN, .help = "The pattern is plain text." },
    { .name = "ignore_case", .type = FIELD_BOOLEAN },
    LIMIT_FIELD,
    { 0 },
};

static const struct field stat_fields[] = { SANDBOX_ID_FIELD, PATH_FIELD, READ_ONLY_FOLDERS_FIELD, { 0 } };
static const struct field named_fields[] = { SANDBOX_ID_FIELD, REQUIRED_PATH_FIELD("path"), { 0 } };
static const struct field move_fields[] = {
    SANDBOX_ID_FIELD,
    REQUIRED_PATH_FIELD("path"),
    REQUIRED_PATH_FIELD("destination"),
    { 0 },
};

static const struct field symlink_fields[] = {
    SANDBOX_ID_FIELD,
    REQUIRED_PATH_FIELD("path"),
    { .name = "target",
      .type = FIELD_STRING,
      .required = true,
      .min = 1,
      .max = MAX_PATH_BYTES,
      .help = "What it points to, which need not exist." },
    { 0 },
};

static const struct field archive_fields[] = {
    SANDBOX_ID_FIELD,
    PATH_FIELD,
    { .name = "format",
      .type = FIELD_STRING,
      .choices = archive_formats,
      .fallback = "\"tar\"",
      .help = "The kind of archive." },
    { .name = "only",
      .type = FIELD_ARRAY,
      .max = 1000,
      .item = &(const struct field){ .type = FIELD_STRING, .min = 1, .max = MAX_PATH_BYTES },
      .help = "These paths below the folder, and nothing else." },
    READ_ONLY_FOLDERS_FIELD,
    { 0 },
};

static const struct field link_fields[] = {
    SANDBOX_ID_FIELD,
    REQUIRED_PATH_FIELD("path"),
    { .name = "ttl_s",
      .type = FIELD_NUMBER,
      .min = 0.001,
      .max = 604800,
      .fallback = "3600",
      .help = "How long the link works, unless the sandbox ends sooner." },
    { .name = "format",
      .type = FIELD_STRING,
      .choices = archive_formats,
      .internal = true,
      .help = "For a folder; zip if absent." },
    { .name = "base_url",
      .type = FIELD_STRING,
      .max = 1000,
      .internal = true,
      .help = "What the link starts with. Without it, the address that this request came to." },
    { 0 },
};

static const struct field watch_fields[] = {
    SANDBOX_ID_FIELD,
    PATH_FIELD,
    { .name = "recursive", .type = FIELD_BOOLEAN },
    { .name = "timeout_s",
      .type = FIELD_NUMBER,
      .min = 0.001,
      .max = 2592000,
      .help = "Without it, until the client leaves." },
    { 0 },
};

#define IN_SANDBOX .audience = AUDIENCE_ANY_KEY, .target = TARGET_SANDBOX

// clang-format off
static const struct shape entry_shape = { "FileEntry", MEMBERS(
    { "name", .type = FIELD_STRING },
    { "path", .type = FIELD_STRING },
    { "type", FIELD_STRING, CHOICES("file", "folder", "symlink", "other") },
    { "size", .type = FIELD_INTEGER },
    { "mode", .type = FIELD_INTEGER },
    { "modified_at", .type = FIELD_STRING },
    { "link_target", FIELD_STRING, .optional = true },
    { "leads_to_folder", FIELD_BOOLEAN, .optional = true },
    { "attributes", MAP_OF(.type = FIELD_TEXT), .optional = true }) };

static const struct shape listing_shape = { "Listing", MEMBERS(
    { "path", .type = FIELD_STRING },
    { "kind", FIELD_STRING, CHOICES("folder") },
    { "entries", ARRAY_OF(.shape = &entry_shape) },
    { "ignored_count", FIELD_INTEGER, .optional = true, .help = "Entries that hide_ignored left out of this page." },
    { "next_cursor", FIELD_STRING, .nullable = true }) };

static const struct shape page_shape = { "FilePage", MEMBERS(
    { "path", .type = FIELD_STRING },
    { "kind", FIELD_STRING, CHOICES("text", "image", "binary") },
    { "size", FIELD_INTEGER, .help = "Of the whole file." },
    { "content", FIELD_TEXT, .optional = true },
    { "encoding", FIELD_STRING, CHOICES("base64"), .optional = true },
    { "mime_type", FIELD_STRING, .optional = true },
    { "offset", FIELD_INTEGER, .optional = true },
    { "next_offset", FIELD_INTEGER, .optional = true, .nullable = true },
    { "start_line", FIELD_INTEGER, .optional = true },
    { "lines", FIELD_INTEGER, .optional = true },
    { "next_line", FIELD_INTEGER, .optional = true, .nullable = true },
    NOTICE_MEMBERS) };

static const struct shape read_shape = { .any_of = SHAPES(&page_shape, &listing_shape) };

static const struct shape written_shape = { "WrittenFile", MEMBERS(
    { "path", .type = FIELD_STRING },
    { "size", .type = FIELD_INTEGER }) };

static const struct shape edited_shape = { "EditedFile", .base = &written_shape, MEMBERS(
    { "replacements", .type = FIELD_INTEGER },
    { "line", FIELD_INTEGER, .help = "Where the first begins." }) };

static const struct shape match_shape = { "Match", MEMBERS(
    { "path", .type = FIELD_STRING },
    { "line", .type = FIELD_INTEGER },
    { "text", FIELD_TEXT, .help = "The line, or 300 bytes of it around the match." }) };

static const struct shape found_shape = { "SearchResult", MEMBERS(
    { "matches", ARRAY_OF(.shape = &match_shape) },
    { "more_matches", FIELD_INTEGER, .help = "How many lie past the limit. Counting stops at about 10,000." },
    NOTICE_MEMBERS) };

static const struct shape link_shape = { "DownloadLink", MEMBERS(
    { "url", .type = FIELD_STRING },
    { "expires_at", .type = FIELD_STRING }) };

static const struct shape watched_shape = { MEMBERS(
    { "changes", .type = FIELD_INTEGER }) };

static const struct shape change_event = { "ChangeEvent", MEMBERS(
    EVENT_TYPE("change"),
    { "kind", .type = FIELD_STRING },
    { "path", .type = FIELD_STRING }) };
// clang-format on

const struct operation file_operations[] = {
    {
        .name = "write_file",
        .method = "PUT",
        .route = "/v1/sandboxes/{sandbox_id}/files/{path}",
        IN_SANDBOX,
        .flags = OP_UPLOADS | OP_IDEMPOTENT | OP_DESTRUCTIVE,
        .summary = "Write a file, making its folders. The old content stays until the new is whole.",
        .tool_group = TOOL_DEFAULT,
        .tool_help = "Create or replace a file, and its folders. Files last as long as the sandbox.",
        .fields = write_fields,
        .reply = &written_shape,
        .run = files_run_write,
    },
    {
        .name = "read_file",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/files/{path}",
        IN_SANDBOX,
        .flags = OP_DOWNLOADS | OP_READ_ONLY,
        .summary = "Read a file's bytes, or list a folder.",
        .tool_group = TOOL_DEFAULT,
        .tool_help = "Read a text file, 14 KB at a time, or view an image.",
        .fields = read_fields,
        .reply = &read_shape,
        .run = files_run_read,
    },
    {
        .name = "list_files",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/folders/{path}",
        IN_SANDBOX,
        .flags = OP_READ_ONLY,
        .summary = "List a folder, depth first and in name order.",
        .tool_group = TOOL_DEFAULT,
        .tool_help = "List a folder; by default the workspace.",
        .fields = list_fields,
        .reply = &listing_shape,
        .run = files_run_list,
    },
    {
        .name = "edit_file",
        .governed_by = "write_file",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/edit",
        IN_SANDBOX,
        .flags = OP_DESTRUCTIVE,
        .summary =
            "Replace a piece of a file, keeping its line ends and mode. 409 if it matches nowhere, or more than once.",
        .tool_group = TOOL_CODING,
        .tool_help = "Replace one exact piece of a text file. Line ends and permissions are kept.",
        .fields = edit_fields,
        .reply = &edited_shape,
        .run = files_run_edit,
    },
    {
        .name = "apply_edits",
        .governed_by = "write_file",
        IN_SANDBOX,
        .flags = OP_DESTRUCTIVE,
        .summary = "Make several edits to a file for Open WebUI, all or none. The reply describes the last.",
        .fields = edits_fields,
        .reply = &edited_shape,
        .run = files_run_edit,
    },
    {
        .name = "search_files",
        .governed_by = "read_file",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/search",
        IN_SANDBOX,
        .flags = OP_READ_ONLY,
        .summary = "Find the lines that match a pattern, in a folder or a file. What git ignores is left out.",
        .tool_group = TOOL_CODING,
        .fields = search_fields,
        .reply = &found_shape,
        .run = files_run_search,
    },
    {
        .name = "delete_file",
        .method = "DELETE",
        .route = "/v1/sandboxes/{sandbox_id}/files/{path}",
        .status = 204,
        IN_SANDBOX,
        .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
        .summary = "Delete a file, or a folder with all it holds.",
        .fields = named_fields,
        .run = files_run_delete,
    },
    {
        .name = "stat_file",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/stat/{path}",
        IN_SANDBOX,
        .flags = OP_READ_ONLY,
        .summary = "Describe a file, folder or link.",
        .fields = stat_fields,
        .reply = &entry_shape,
        .run = files_run_stat,
    },
    {
        .name = "make_folder",
        .method = "PUT",
        .route = "/v1/sandboxes/{sandbox_id}/folders/{path}",
        .status = 201,
        IN_SANDBOX,
        .summary = "Make a folder and its parents. 409 if it exists.",
        .fields = named_fields,
        .reply = &entry_shape,
        .run = files_run_make_folder,
    },
    {
        .name = "make_symlink",
        .governed_by = "write_file",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/symlinks",
        .status = 201,
        IN_SANDBOX,
        .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
        .summary = "Make a symbolic link and its folders, in place of any file or link of that name.",
        .fields = symlink_fields,
        .reply = &entry_shape,
        .run = files_run_make_symlink,
    },
    {
        .name = "read_archive",
        .governed_by = "read_file",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/archive/{path}",
        IN_SANDBOX,
        .flags = OP_DOWNLOADS | OP_READ_ONLY,
        .summary = "Download what a folder holds, as a tar or a zip.",
        .fields = archive_fields,
        .raw_type = "application/octet-stream",
        .run = files_run_archive,
    },
    {
        .name = "create_link",
        .governed_by = "read_file",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/links",
        .status = 201,
        IN_SANDBOX,
        .flags = OP_KEEPS_FILES,
        .summary = "Make a link that downloads a file, or a folder as an archive, with no key and until it expires.",
        .tool_group = TOOL_LINKS,
        .tool_help = "Make a download link to give to the user, for a file or for a folder as a zip.",
        .fields = link_fields,
        .reply = &link_shape,
        .run = files_run_create_link,
    },
    {
        .name = "move_file",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/move",
        IN_SANDBOX,
        .flags = OP_DESTRUCTIVE,
        .summary = "Move or rename a file or folder, making the destination's folders.",
        .fields = move_fields,
        .reply = &entry_shape,
        .run = files_run_move,
    },
    {
        .name = "watch_files",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/watch/{path}",
        IN_SANDBOX,
        .flags = OP_READ_ONLY | OP_STREAMS,
        .summary = "Follow a folder as NDJSON: one {type: watching}, then {type: change, kind, path} for each change.",
        .fields = watch_fields,
        .reply = &watched_shape,
        .events = SHAPES(&watching_event, &change_event),
        .run = files_run_watch,
    },
    { 0 },
};
