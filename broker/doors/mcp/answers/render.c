#include "broker/doors/mcp/answers/render.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"

#include <inttypes.h>
#include <string.h>

#define FILE_LIST_BYTES 1200

static const char *text_or(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_get_text(object, key);
    return text ? text : fallback;
}

static bool has_value(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value);
}

static void add_notices(struct answer *answer, const json_t *reply)
{
    size_t index;
    json_t *notice;
    json_array_foreach (json_object_get(reply, "notices"), index, notice)
        if (json_is_string(notice))
            answer_note(answer, "%s", json_string_value(notice));
}

/* A newline in a name would let the rest of it pass for a line of ours. */
static void append_name(struct buffer *out, const char *name)
{
    for (size_t size; *name; name += size + (name[size] == '\n')) {
        size = strcspn(name, "\n");
        terminal_escape_controls(out, name, size);
        buffer_append_text(out, name[size] ? "\\x0a" : "");
    }
}

static void add_file_list(struct answer *answer, const char *title, const json_t *paths, int64_t unnamed_count)
{
    auto_buffer struct buffer list = { 0 };
    size_t shown = 0;
    for (; shown < json_array_size(paths); shown++) {
        const json_t *path = json_array_get(paths, shown);
        if (!json_is_string(path) || list.size + json_string_length(path) > FILE_LIST_BYTES)
            break;
        buffer_append_text(&list, shown ? ", " : "");
        append_name(&list, json_string_value(path));
    }
    size_t more = json_array_size(paths) - shown + (size_t)unnamed_count;
    if (more > 0)
        buffer_printf(&list, " and %zu more", more);
    if (list.size > 0)
        answer_note(answer, "%s: %s", title, list.data);
}

static void add_files(struct answer *answer, const json_t *reply)
{
    add_file_list(answer, "New or changed files", json_object_get(reply, "files"),
                  json_get_integer(reply, "more_files", 0));
    add_file_list(answer, "Deleted files", json_object_get(reply, "deleted_files"),
                  json_get_integer(reply, "more_deleted_files", 0));
    if (json_get_bool(reply, "files_incomplete"))
        answer_note(answer, "There were too many files to follow, so more may have been changed or deleted.");
}

static void add_streams(struct answer *answer, const json_t *reply)
{
    answer->worth_saving = true;
    answer_add_terminal_text(answer, PART_MAIN, json_object_get(reply, "stdout"));
    answer_add_terminal_text(answer, PART_STDERR, json_object_get(reply, "stderr"));
}

static bool add_image(struct answer *answer, const char *format, json_t *data)
{
    if (!json_is_string(data))
        return false;
    if (answer->image_count++ < answer->limits.image_count)
        json_array_append_new(answer->images, json_pack("{ss sO}", "format", format, "data", data));
    return true;
}

/* Such as <IPython.core.display.HTML object>. */
static bool says_nothing(const json_t *text)
{
    static const char ending[] = " object>";
    size_t size = json_string_length(text);
    const char *value = json_string_value(text);
    return size == 0 || (size >= strlen(ending) && *value == '<' && strcmp(value + size - strlen(ending), ending) == 0);
}

static void add_result(struct answer *answer, const json_t *result)
{
    static const char *const readable[] = { "markdown", "latex", "json", "html" };
    const json_t *text = json_object_get(result, "text"), *extra = json_object_get(result, "extra");
    bool pictured = add_image(answer, "png", json_object_get(result, "png")) ||
                    add_image(answer, "jpeg", json_object_get(result, "jpeg")) ||
                    add_image(answer, "gif", json_object_get(extra, "image/gif")) ||
                    add_image(answer, "webp", json_object_get(extra, "image/webp"));
    if (!pictured && has_value(result, "svg"))
        answer_note(answer, "An SVG image cannot be shown here: draw it as a PNG, or save it to a file.");
    for (size_t i = 0; i < COUNT_OF(readable) && says_nothing(text); i++)
        if (has_value(result, readable[i]))
            text = json_object_get(result, readable[i]);

    auto_buffer struct buffer dumped = { 0 };
    if (text && !json_is_string(text))
        json_append(&dumped, text, JSON_ENCODE_ANY);
    json_auto_t *spelled = dumped.size ? json_bytes(dumped.data, dumped.size) : NULL;
    answer_add_terminal_text(answer, PART_RESULTS, spelled ? spelled : text);
}

static bool is_from_broker(const json_t *error)
{
    return strcmp(text_or(error, "source", ""), "broker") == 0;
}

static void add_error(struct answer *answer, const json_t *error)
{
    const char *name = text_or(error, "name", "Error");
    answer->failed = true;
    answer_add_terminal_text(answer, PART_ERROR, json_object_get(error, "traceback"));
    const char *traceback = buffer_text(&answer->parts[PART_ERROR]), *value = text_or(error, "value", "");
    if (strstr(traceback, name) && (!is_from_broker(error) || strstr(traceback, value)))
        return;
    json_auto_t *summary = json_textf("%s: %s", name, value);
    answer_add_terminal_text(answer, PART_ERROR, summary);
}

/* All of a run's or a command's reply but its streams. */
static void add_outcome(struct answer *answer, const json_t *reply)
{
    size_t index;
    json_t *result;
    json_array_foreach (json_object_get(reply, "results"), index, result)
        add_result(answer, result);
    if (has_value(reply, "error"))
        add_error(answer, json_object_get(reply, "error"));

    bool timed_out = json_get_bool(reply, "timed_out");
    const json_t *signal = json_object_get(reply, "signal");
    int64_t exit_code = json_get_integer(reply, "exit_code", 0);
    answer->failed |= timed_out || has_value(reply, "signal") || exit_code != 0;
    if (timed_out)
        answer_note(answer, "Timed out. For long work raise timeout_s, or pass background and poll get_task.");
    else if (json_is_string(signal))
        answer_note(answer, "Killed by %s.", json_string_value(signal));
    else if (json_is_integer(signal))
        answer_note(answer, "Killed by signal %lld.", json_integer_value(signal));
    else if (exit_code != 0)
        answer_note(answer, "Exit code %" PRId64 ".", exit_code);

    /* The broker's own errors say what became of the variables. */
    /* After a save was loaded, a notice names what is missing. */
    bool is_explained =
        json_is_object(json_object_get(reply, "restored")) || is_from_broker(json_object_get(reply, "error"));
    if (json_get_bool(reply, "state_lost") && !is_explained)
        answer_note(answer, "Earlier variables and imports are gone: define them again.");
    add_files(answer, reply);
    add_notices(answer, reply);
}

static void render_run(struct answer *answer, const json_t *reply)
{
    if (!has_value(reply, "stdout") && has_value(reply, "task_id")) {
        buffer_printf(&answer->parts[PART_MAIN], "Started in the background. Poll it with get_task; task_id: %s",
                      text_or(reply, "task_id", ""));
        add_notices(answer, reply);
        return;
    }
    const json_t *compile = json_object_get(reply, "compile");
    answer_add_terminal_text(answer, PART_COMPILER, json_object_get(compile, "stdout"));
    answer_add_terminal_text(answer, PART_COMPILER, json_object_get(compile, "stderr"));
    if (json_get_integer(compile, "exit_code", 0) != 0 || has_value(compile, "signal")) {
        answer->failed = true;
        answer_note(answer, "Compilation failed.");
    }
    add_streams(answer, reply);
    if (json_get_bool(reply, "truncated"))
        answer_note(answer, "There was more output than is kept, so its middle is lost: write such output to a file.");
    add_outcome(answer, reply);
}

static void add_verdicts(struct answer *answer, const json_t *reply)
{
    const json_t *cases = json_object_get(reply, "cases");
    auto_buffer struct buffer failures = { 0 };
    for (size_t i = 0; i < json_array_size(cases) && failures.size < FILE_LIST_BYTES; i++) {
        const char *verdict = text_or(json_array_get(cases, i), "verdict", "");
        if (strcmp(verdict, "accepted") != 0)
            buffer_printf(&failures, "%scases[%zu] %s", failures.size ? ", " : "", i, verdict);
    }
    if (cases)
        answer_note(answer, "%" PRId64 " of %zu cases were accepted.", json_get_integer(reply, "passed", 0),
                    json_array_size(cases));
    if (failures.size > 0)
        answer_note(answer, "The output is that of the first to fail: %s%s", failures.data,
                    failures.size < FILE_LIST_BYTES ? "" : ", ...");
    answer->failed |= failures.size > 0;
}

static void add_fetched_files(struct answer *answer, const json_t *run, const char *title)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(run, "files"), index, file) {
        json_auto_t *heading =
            json_textf("--- %s%s (%s)", title, text_or(file, "name", ""), text_or(file, "encoding", ""));
        answer_add_terminal_text(answer, PART_RESULTS, heading);
        answer_add_terminal_text(answer, PART_RESULTS, json_object_get(file, "content"));
    }
    json_array_foreach (json_object_get(run, "files_left_out"), index, file) {
        json_auto_t *line = json_textf("--- %snot fetched: %s", title, text_or(file, "reason", ""));
        answer_add_terminal_text(answer, PART_RESULTS, line);
    }
}

static void render_job(struct answer *answer, const json_t *reply)
{
    if (has_value(reply, "job_id")) {
        buffer_printf(&answer->parts[PART_MAIN], "Started in the background; job_id: %s", text_or(reply, "job_id", ""));
        return;
    }
    /* A job's `files` are contents, where a run's are names. */
    json_auto_t *run = json_copy((json_t *)reply);
    json_object_del(run, "files");
    render_run(answer, run);
    add_verdicts(answer, reply);
    add_fetched_files(answer, reply, "");
    const json_t *cases = json_object_get(reply, "cases");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        auto_free char *title = xasprintf("cases[%zu]: ", i);
        add_fetched_files(answer, json_array_get(cases, i), title);
    }
}

static void render_task(struct answer *answer, const json_t *reply)
{
    const json_t *result = json_object_get(reply, "result");
    add_streams(answer, reply);
    if (json_is_object(result))
        answer_note(answer, "state: %s", text_or(reply, "state", ""));
    else
        answer_note(answer, "state: %s. For what follows, pass stdout_offset: %" PRId64 ", stderr_offset: %" PRId64,
                    text_or(reply, "state", ""), json_get_integer(reply, "stdout_offset", 0),
                    json_get_integer(reply, "stderr_offset", 0));
    if (json_get_bool(reply, "truncated"))
        answer_note(answer, "The task printed more than is kept, so some output is missing.");
    if (has_value(reply, "error")) {
        answer->failed = true;
        answer_add_terminal_text(answer, PART_ERROR, json_object_get(json_object_get(reply, "error"), "message"));
    }
    add_notices(answer, reply);
    add_outcome(answer, result);
}

static void render_json(struct answer *answer, const json_t *reply)
{
    if (json_object_size(reply) == 0)
        buffer_append_text(&answer->parts[PART_MAIN], "Done.");
    else
        json_append(&answer->parts[PART_MAIN], reply, 0);
}

/* The task's end is what was asked for, and so no failure. */
static void render_killed_task(struct answer *answer, const json_t *reply)
{
    if (has_value(reply, "state"))
        buffer_printf(&answer->parts[PART_MAIN], "state: %s", text_or(reply, "state", ""));
    else
        render_json(answer, reply);
}

static void render_folder(struct answer *answer, const json_t *reply)
{
    struct buffer *out = &answer->parts[PART_MAIN];
    size_t index;
    json_t *entry;
    answer->worth_saving = true;
    json_array_foreach (json_object_get(reply, "entries"), index, entry) {
        const char *path = text_or(entry, "path", ""), *type = text_or(entry, "type", "");
        append_name(out, path);
        if (strcmp(type, "file") == 0)
            buffer_printf(out, " (%" PRId64 " bytes)\n", json_get_integer(entry, "size", 0));
        else if (strcmp(type, "folder") == 0)
            buffer_append_text(out, "/\n");
        else
            buffer_printf(out, " (%s)\n", type);
    }
    if (out->size == 0)
        buffer_append_text(out, has_value(reply, "ignored_count") ? "(nothing to show)" : "(an empty folder)");
    if (has_value(reply, "ignored_count"))
        answer_note(answer, "Left out: .git and what git ignores (%" PRId64 " in all). `ls -a` shows them.",
                    json_get_integer(reply, "ignored_count", 0));
    if (has_value(reply, "next_cursor"))
        answer_note(answer, "There is more: call list_files with cursor: %s", text_or(reply, "next_cursor", ""));
    add_notices(answer, reply);
}

static void render_lines(struct answer *answer, const json_t *reply)
{
    struct buffer *out = &answer->parts[PART_MAIN];
    const json_t *content = json_object_get(reply, "content");
    const char *line = text_or(reply, "content", ""), *end = line + json_string_length(content);
    bool has_crlf = false;
    for (uint64_t number = (uint64_t)json_get_integer(reply, "start_line", 1); line < end; number++) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        bool is_crlf = newline && newline > line && newline[-1] == '\r';
        buffer_printf(out, "%6" PRIu64 "\t", number);
        buffer_append(out, line, (size_t)((newline ? newline : end) - line) - is_crlf);
        buffer_append_text(out, "\n");
        has_crlf |= is_crlf;
        line = newline ? newline + 1 : end;
    }
    if (out->size == 0)
        buffer_append_text(out, "(no lines)");
    if (has_crlf)
        answer_note(answer, "Lines here end in CRLF, which edit_file keeps.");
    if (has_value(reply, "next_line"))
        answer_note(answer, "To go on, pass start_line: %" PRId64, json_get_integer(reply, "next_line", 0));
    add_notices(answer, reply);
}

static void render_file(struct answer *answer, const json_t *reply)
{
    const char *kind = text_or(reply, "kind", ""), *media_type = text_or(reply, "mime_type", "");
    json_t *content = json_object_get(reply, "content");
    struct buffer *out = &answer->parts[PART_MAIN];
    int64_t size = json_get_integer(reply, "size", 0);
    if (strcmp(kind, "folder") == 0) {
        render_folder(answer, reply);
        return;
    }
    if (has_value(reply, "start_line")) {
        render_lines(answer, reply);
        return;
    }
    if (strcmp(kind, "image") == 0 && strchr(media_type, '/') &&
        add_image(answer, strchr(media_type, '/') + 1, content))
        buffer_printf(out, "%s (%" PRId64 " bytes)", text_or(reply, "path", ""), size);
    else if (json_string_length(content) > 0)
        buffer_append(out, json_string_value(content), json_string_length(content));
    else
        buffer_printf(out, content ? "(nothing here; the file has %" PRId64 " bytes)" : "(%" PRId64 " bytes)", size);
    if (has_value(reply, "next_offset"))
        answer_note(answer, "The file has %" PRId64 " bytes. To go on, pass offset: %" PRId64, size,
                    json_get_integer(reply, "next_offset", 0));
    add_notices(answer, reply);
}

static void render_written(struct answer *answer, const json_t *reply)
{
    buffer_printf(&answer->parts[PART_MAIN], "Wrote %" PRId64 " bytes to %s", json_get_integer(reply, "size", 0),
                  text_or(reply, "path", ""));
    add_notices(answer, reply);
}

static void render_edited(struct answer *answer, const json_t *reply)
{
    int64_t count = json_get_integer(reply, "replacements", 0);
    struct buffer *out = &answer->parts[PART_MAIN];
    if (count == 1)
        buffer_append_text(out, "Replaced the text");
    else
        buffer_printf(out, "Replaced %" PRId64 " matches, the first", count);
    buffer_printf(out, " at line %" PRId64 " of %s", json_get_integer(reply, "line", 0), text_or(reply, "path", ""));
}

static void render_matches(struct answer *answer, const json_t *reply)
{
    struct buffer *out = &answer->parts[PART_MAIN];
    size_t index;
    json_t *match;
    answer->worth_saving = true;
    json_array_foreach (json_object_get(reply, "matches"), index, match) {
        append_name(out, text_or(match, "path", ""));
        buffer_printf(out, ":%" PRId64 ":%s\n", json_get_integer(match, "line", 0), text_or(match, "text", ""));
    }
    if (out->size == 0)
        buffer_append_text(out, "(no matches)");
    if (json_get_integer(reply, "more_matches", 0) > 0)
        answer_note(answer, "%" PRId64 " more lines match: narrow the search, or raise limit.",
                    json_get_integer(reply, "more_matches", 0));
    add_notices(answer, reply);
}

static const struct {
    const char *operation;
    void (*render)(struct answer *answer, const json_t *reply);
} renderers[] = {
    { "run_code", render_run },         { "exec_command", render_run },      { "run_job", render_job },
    { "get_task", render_task },        { "kill_task", render_killed_task }, { "read_file", render_file },
    { "list_files", render_folder },    { "write_file", render_written },    { "edit_file", render_edited },
    { "search_files", render_matches }, { "write_task", render_task },
};

void render_reply(struct answer *answer, const char *operation, const json_t *reply)
{
    for (size_t i = 0; i < COUNT_OF(renderers); i++) {
        if (strcmp(renderers[i].operation, operation) == 0) {
            renderers[i].render(answer, reply);
            return;
        }
    }
    answer->worth_saving = true;
    render_json(answer, reply);
}

void render_refusal(struct answer *answer, const struct error *err)
{
    json_auto_t *text = json_textf("%s: %s", err->code, err->message);
    answer->failed = true;
    answer_add_terminal_text(answer, PART_ERROR, text);
    if (strcmp(err->code, "context_busy") == 0)
        answer_note(answer, "If a background task is running there, wait for it with get_task or end it with "
                            "kill_task. exec_command and other contexts do not have to wait.");
    if (err->retry_after_s > 0)
        answer_note(answer, "Try again in %d s.", err->retry_after_s);
}
