/* /files/grep and /files/glob: finding files by what they hold, and by their names. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/terminal/action.h"
#include "broker/doors/terminal/entries.h"

#include <fnmatch.h>
#include <string.h>

#define MAX_LINES 1000
#define GLOB_DEPTH 32
#define GLOB_PAGE 1000
#define MAX_GLOB_PAGES 100
#define ANY_FOLDERS "**/"
#define MAX_DOUBLE_STARS 3

static size_t max_results(const struct visit *visit)
{
    return (size_t)json_get_integer(visit->params, "max_results", 0);
}

static void reply_with_matches(struct visit *visit, const char *echoed, bool truncated, const json_t *notices)
{
    bool has_more = json_array_size(visit->kept) > max_results(visit);
    json_array_remove(visit->kept, max_results(visit));
    visit_reply(visit, 200,
                json_pack("{sO sO sO sb sO*}", echoed, json_object_get(visit->params, echoed), "path",
                          json_object_get(visit->params, "path"), "matches", visit->kept, "truncated",
                          truncated || has_more, "notices", json_array_size(notices) > 0 ? notices : NULL));
}

static void on_searched(struct visit *visit, const json_t *found)
{
    bool by_line = json_get_bool(visit->params, "match_per_line");
    const json_t *match = NULL, *notices = json_object_get(found, "notices");
    json_t *last_file = NULL;
    size_t index = 0;
    json_array_foreach (json_object_get(found, "matches"), index, match) {
        json_t *file = json_object_get(match, "path");
        if (json_array_size(visit->kept) <= max_results(visit) && (by_line || !json_equal(file, last_file)))
            json_array_append_new(visit->kept, json_pack("{sO sO* sO*}", "file", file, "line",
                                                         by_line ? json_object_get(match, "line") : NULL, "content",
                                                         by_line ? json_object_get(match, "text") : NULL));
        last_file = file;
    }
    reply_with_matches(visit, "query", json_get_integer(found, "more_matches", 0) > 0 || json_array_size(notices) > 0,
                       notices);
}

static void grep(struct visit *visit)
{
    const json_t *params = visit->params, *include = json_object_get(params, "include");
    auto_buffer struct buffer glob = { 0 };
    for (size_t i = 0; i < json_array_size(include); i++)
        buffer_printf(&glob, "%s%s", i > 0 ? "," : "", json_string_value(json_array_get(include, i)));
    visit->kept = json_array();
    visit_call(visit, "search_files",
               json_pack("{sO ss so sb sb si}", "pattern", json_object_get(params, "query"), "path",
                         action_path(visit, "path"), "glob",
                         json_textf(json_array_size(include) > 1 ? "{%s}" : "%s", buffer_text(&glob)), "literal",
                         !json_get_bool(params, "regex"), "ignore_case", json_get_bool(params, "case_insensitive"),
                         "limit", MAX_LINES),
               (struct step){ .done = on_searched });
}

/* A star takes slashes too. Each of the first few double stars is also tried as no folder at all. */
static bool fits_path(const char *pattern, const char *path)
{
    for (unsigned dropped = 0, count = 0; dropped < 1U << count; dropped++) {
        auto_buffer struct buffer variant = { 0 };
        const char *rest = pattern, *stars = NULL;
        for (count = 0; count < MAX_DOUBLE_STARS && (stars = strstr(rest, ANY_FOLDERS)); count++) {
            const char *after = stars + strlen(ANY_FOLDERS);
            buffer_append(&variant, rest, (size_t)((dropped >> count & 1 ? stars : after) - rest));
            rest = after;
        }
        buffer_append_text(&variant, rest);
        if (fnmatch(buffer_text(&variant), path, 0) == 0)
            return true;
    }
    return false;
}

/* By its name, by its `path` below the searched folder, or by its absolute one. */
static bool fits(const char *pattern, const json_t *entry, const char *path)
{
    if (*pattern == '/')
        return fits_path(pattern, json_get_text(entry, "path"));
    return fnmatch(pattern, basename(path), 0) == 0 ||
           fits_path(pattern + (strncmp(pattern, "./", 2) == 0 ? 2 : 0), path);
}

static bool is_wanted(const struct visit *visit, const json_t *entry, const char *path)
{
    const json_t *exclude = json_object_get(visit->params, "exclude");
    const char *type = json_get_text(visit->params, "type");
    if ((strcmp(type, "any") != 0 && strcmp(type, entry_type(entry)) != 0) ||
        !fits(json_get_text(visit->params, "pattern"), entry, path))
        return false;
    for (size_t i = 0; i < json_array_size(exclude); i++)
        if (fits(json_string_value(json_array_get(exclude, i)), entry, path))
            return false;
    return true;
}

static void list_page(struct visit *visit, const char *cursor);

static void on_page(struct visit *visit, const json_t *page)
{
    size_t *pages = visit->state, index = 0, folder_size = strlen(json_get_text(visit->params, "path"));
    const json_t *entry = NULL;
    json_array_foreach (json_object_get(page, "entries"), index, entry) {
        const char *path = json_get_text(entry, "path");
        path += strnlen(path, folder_size);
        path += *path == '/';
        if (json_array_size(visit->kept) <= max_results(visit) && is_wanted(visit, entry, path))
            json_array_append_new(visit->kept, entry_describe(entry, "path", path));
    }
    const char *cursor = json_get_text(page, "next_cursor");
    if (cursor && json_array_size(visit->kept) <= max_results(visit) && ++*pages < MAX_GLOB_PAGES)
        list_page(visit, cursor);
    else
        reply_with_matches(visit, "pattern", cursor != NULL, NULL);
}

static void list_page(struct visit *visit, const char *cursor)
{
    visit_call(visit, "list_files",
               json_pack("{sO si si ss*}", "path", json_object_get(visit->params, "path"), "depth", GLOB_DEPTH, "limit",
                         GLOB_PAGE, "cursor", cursor),
               (struct step){ .done = on_page });
}

static void glob(struct visit *visit)
{
    action_path(visit, "path");
    visit->kept = json_array();
    visit->state = xnew(size_t);
    visit->free_state = free;
    list_page(visit, NULL);
}

// clang-format off
#define GLOBS ARRAY_OF(.type = FIELD_STRING, .max = 200), .max = 16
#define MAX_RESULTS_FIELD { "max_results", FIELD_INTEGER, .min = 1, .max = 500, .fallback = "50" }

const struct route terminal_search_routes[] = {
    ACTION("GET", "/files/grep", grep, .tool = "grep_search",
           .help = "Find the lines that match, in text files. What git ignores is left out.",
           FIELDS({ "query", FIELD_STRING, .required = true, .min = 1 },
                  PATH_FIELD("path", .help = "A folder or a file; by default, the current folder."),
                  { "regex", FIELD_BOOLEAN, .fallback = "true", .help = "False takes the query as plain text." },
                  { "case_insensitive", .type = FIELD_BOOLEAN },
                  { "include", GLOBS, .help = "Only such files, as in *.py." },
                  { "match_per_line", FIELD_BOOLEAN, .fallback = "true", .help = "False gives only the files' names." },
                  MAX_RESULTS_FIELD)),
    ACTION("GET", "/files/glob", glob, .tool = "glob_search", .help = "Find files and folders by name, at any depth.",
           FIELDS({ "pattern", FIELD_STRING, .required = true, .min = 1, .max = 200, .help = "As in *.csv or src/**/*.py; not {a,b}." },
                  PATH_FIELD("path", .help = "By default, the current folder."),
                  { "exclude", GLOBS, .help = "Patterns to leave out." },
                  { "type", FIELD_STRING, .fallback = "\"any\"", CHOICES("file", "directory", "any") },
                  MAX_RESULTS_FIELD)),
    { 0 },
};
// clang-format on
