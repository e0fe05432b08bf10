#include "broker/ops/files/search.h"

#include "base/encoding.h"
#include "base/file_name.h"
#include "base/json.h"
#include "base/lines.h"
#include "base/memory.h"
#include "base/notices.h"
#include "base/utf8.h"
#include "broker/ops/files/request.h"
#include "broker/sandboxes/command.h"
#include "sandbox/files/reader.h"
#include "sandbox/files/walk.h"

#include <signal.h>
#include <string.h>

#define TIMEOUT_S 30
#define MAX_RECORD_BYTES (256 << 10)
#define MAX_COUNTED 10000
#define SHOWN_BYTES 300
#define SHOWN_BEFORE_MATCH 100
#define COMPLAINT_BYTES 500
#define ELLIPSIS "\xE2\x80\xA6"

struct search {
    struct call *call;
    struct sandbox_observer observer;
    struct file_reader *reader;
    struct command *command;
    bool is_folder;
    struct lines records;
    json_t *matches;
    size_t more_count, overlong_count;
    json_t *current_path, *overlong_path;
    bool has_searched;
};

static struct call *release(struct search *self)
{
    struct call *call = self->call;
    call->hooks = NULL;
    list_remove(&self->observer.link);
    file_reader_destroy(&self->reader);
    command_destroy(&self->command);
    lines_free(&self->records);
    json_decref(self->matches);
    json_decref(self->current_path);
    json_decref(self->overlong_path);
    free(self);
    return call;
}

/* ripgrep gives {text}, or {bytes} in base64 for what is not UTF-8. */
static void append_data(struct buffer *out, const json_t *data)
{
    const json_t *text = json_object_get(data, "text");
    const char *bytes = json_get_text(data, "bytes");
    if (json_is_string(text))
        buffer_append(out, json_string_value(text), json_string_length(text));
    else if (bytes && base64_decode(out, bytes, strlen(bytes)) < 0)
        buffer_resize(out, 0);
}

static json_t *path_in(const struct search *self, const json_t *data)
{
    if (!self->is_folder)
        return json_string(files_path_of(self->call));
    auto_buffer struct buffer name = { 0 };
    append_data(&name, json_object_get(data, "path"));
    auto_free char *folder = files_bytes_of(self->call, "path");
    const char *below = buffer_text(&name) + (strncmp(buffer_text(&name), "./", 2) == 0 ? 2 : 0);
    auto_free char *path = xasprintf("%.*s", PATH_MAX, below);
    auto_free char *whole = path_below(strcmp(folder, ".") == 0 ? "" : folder, path);
    return file_name_spell(whole);
}

/* Of a long line, the part around its first match. */
static json_t *text_in(const json_t *data)
{
    auto_buffer struct buffer line = { 0 }, shown = { 0 };
    append_data(&line, json_object_get(data, "lines"));
    const char *text = buffer_text(&line);
    size_t size = line.size;
    size -= size > 0 && text[size - 1] == '\n';
    size -= size > 0 && text[size - 1] == '\r';
    size_t match = (size_t)json_get_integer(json_array_get(json_object_get(data, "submatches"), 0), "start", 0);
    bool starts_late = size > SHOWN_BYTES && match > SHOWN_BEFORE_MATCH && match < size;
    size_t start = starts_late ? utf8_ceil(text, size, match - SHOWN_BEFORE_MATCH) : 0;
    size_t end = size - start > SHOWN_BYTES ? utf8_ceil(text, size, start + SHOWN_BYTES) : size;
    buffer_append_text(&shown, start > 0 ? ELLIPSIS : "");
    buffer_append(&shown, text + start, end - start);
    buffer_append_text(&shown, end < size ? ELLIPSIS : "");
    return json_bytes(shown.data, shown.size);
}

static bool is_of_type(const char *record, size_t size, const char *type)
{
    auto_free char *opening = xasprintf("{\"type\":\"%s\"", type);
    return size >= strlen(opening) && memcmp(record, opening, strlen(opening)) == 0;
}

static void take_record(void *arg, const char *record, size_t size)
{
    struct search *self = arg;
    bool is_match = !record || is_of_type(record, size, "match");
    self->has_searched |= is_match || is_of_type(record, size, "end");
    if (json_array_size(self->matches) == (size_t)json_get_integer(self->call->args, "limit", 0)) {
        self->more_count += is_match;
        return;
    }
    if (!record) {
        if (self->overlong_count++ == 0)
            self->overlong_path = json_incref(self->current_path);
        return;
    }
    struct error ignored;
    json_auto_t *parsed = json_parse_request(record, size, &ignored);
    const json_t *data = json_object_get(parsed, "data");
    self->has_searched |= json_object_get(data, "elapsed_total") != NULL;
    if (is_of_type(record, size, "begin")) {
        json_decref(self->current_path);
        self->current_path = path_in(self, data);
    } else if (is_match && data) {
        json_array_append_new(self->matches,
                              json_pack("{so sI so}", "path", path_in(self, data), "line",
                                        (json_int_t)json_get_integer(data, "line_number", 0), "text", text_in(data)));
    }
}

static void on_output(void *arg, enum output_stream stream, const char *data, size_t size)
{
    struct search *self = arg;
    if (stream == OUTPUT_STDOUT && self->more_count < MAX_COUNTED)
        lines_feed(&self->records, data, size, take_record, self);
    if (self->more_count >= MAX_COUNTED)
        command_signal(self->command, SIGKILL);
}

static void reply_with_matches(struct search *self, const struct command_result *result, const char *complaint)
{
    auto_notices struct notices notices = { 0 };
    if (result->timed_out)
        notices_add(&notices, NOTICE_SEARCH_INCOMPLETE,
                    "The search was stopped after %d s: narrow it with path or glob.", TIMEOUT_S);
    else if (self->more_count >= MAX_COUNTED)
        notices_add(&notices, NOTICE_SEARCH_INCOMPLETE, "Counting stopped there, and the rest was not searched.");
    else if (result->signal)
        notices_add(&notices, NOTICE_SEARCH_INCOMPLETE, "The search was killed before its end%s.",
                    result->out_of_memory ? ", at the memory limit" : "");
    if (*complaint)
        notices_add(&notices, NOTICE_SEARCH_INCOMPLETE, "Not everything could be read: %s", complaint);
    if (self->overlong_count > 0)
        notices_add(&notices, NOTICE_SEARCH_INCOMPLETE,
                    "Matching lines that are too long to show: %zu, the first in %.400s.", self->overlong_count,
                    self->overlong_path ? json_string_value(self->overlong_path) : "a file");
    json_t *reply = json_pack("{sO sI}", "matches", self->matches, "more_matches", (json_int_t)self->more_count);
    call_reply(release(self), notices_put(&notices, reply));
}

static void on_done(void *arg, const struct command_result *result, const struct error *err)
{
    struct search *self = arg;
    if (err && strcmp(err->code, "program_not_found") == 0) {
        call_refuse(release(self), ERR_UNSUPPORTED,
                    "searching needs ripgrep (rg) in the sandbox's /usr/bin or /usr/local/bin; until then, run grep");
        return;
    }
    if (err) {
        struct error cause = *err;
        files_fail(release(self), &cause);
        return;
    }
    json_auto_t *errors = clip_json(command_output(self->command, OUTPUT_STDERR));
    size_t size = json_string_length(errors);
    auto_free char *complaint = xmemdup(json_string_value(errors), size - (size > 0));
    if (result->exit_code > 1 && !self->has_searched)
        call_refuse(release(self), ERR_INVALID, "ripgrep refused the pattern or the glob: %s", complaint);
    else
        reply_with_matches(self, result, complaint);
}

static void add_arguments(const struct search *self, struct strings *argv, const char *target)
{
    static const char *const always[] = { "rg",       "--no-config", "--json",           "--crlf",
                                          "--hidden", "--sort=path", "--one-file-system" };
    const json_t *args = self->call->args;
    for (size_t i = 0; i < COUNT_OF(always); i++)
        strings_add(argv, always[i]);
    strings_add(argv, json_get_bool(args, "ignore_case") ? "--ignore-case" : "--case-sensitive");
    strings_add(argv, json_get_bool(args, "literal") ? "--fixed-strings" : "--no-fixed-strings");
    const char *glob = json_get_text(args, "glob"), *path = files_path_of(self->call);
    if (glob && *glob)
        strings_addf(argv, "--glob=%s", glob);
    strings_add(argv, "--glob=!.git");
    /* The workspace is also the home folder, where packages are installed. */
    if (!*path || strcmp(path, ".") == 0 || strcmp(path, FILES_WORKSPACE) == 0)
        strings_add(argv, "--glob=!/.{cache,local,npm}");
    strings_addf(argv, "--regexp=%s", json_get_text(args, "pattern"));
    strings_add(argv, target);
}

/* The call may come from a key that can run no code, so nothing that such a key can set decides what runs. */
static int start(struct search *self, struct error *err)
{
    static const struct command_listener listener = { .bytes = on_output, .done = on_done };
    auto_free char *given = files_bytes_of(self->call, "path");
    auto_free char *path = path_below(*given == '/' ? "" : FILES_WORKSPACE, given);
    auto_strings struct strings argv = { 0 };
    add_arguments(self, &argv, self->is_folder ? "./" : path);
    struct command_spec spec = { .argv = argv.items,
                                 .envp = (char *[]){ "PATH=/usr/local/bin:/usr/bin:/bin", NULL },
                                 .cwd = self->is_folder ? path : "/",
                                 .timeout_ms = TIMEOUT_S * 1000,
                                 .output_limit = COMPLAINT_BYTES };
    self->command = command_start(self->call->broker->loop, self->call->sandbox->jail, &spec, &listener, self, err);
    return self->command ? 0 : -1;
}

/* Opening it first keeps a search to what read_file can reach. */
static void on_opened(void *arg, const struct file_piece *piece, const struct error *err)
{
    (void)piece;
    struct search *self = arg;
    struct error cause;
    self->is_folder = err && strcmp(err->code, "is_a_folder") == 0;
    if (err && !self->is_folder)
        files_fail(release(self), err);
    else if (start(self, &cause) < 0)
        files_fail(release(self), &cause);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        call_fail(release(container_of(observer, struct search, observer)), &err);
}

static void on_cancel(struct call *call)
{
    call_refuse(release(call->state), ERR_CONFLICT, "the reader left");
}

void files_run_search(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    struct search *self = xnew(struct search);
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    *self = (struct search){ .call = call,
                             .observer.changed = on_sandbox_changed,
                             .reader = file_reader_new(&root, path, files_reach_of(call), self),
                             .records.limit = MAX_RECORD_BYTES,
                             .matches = json_array() };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    file_reader_read(self->reader, 0, 0, on_opened);
}
