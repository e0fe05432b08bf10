#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/flags.h"
#include "broker/cli/print.h"
#include "broker/cli/run/notebook.h"
#include "broker/cli/run/parameters.h"
#include "broker/cli/run/run_input.h"
#include "broker/cli/run/run_output.h"
#include "broker/cli/run/saved_files.h"
#include "broker/cli/run/source_text.h"
#include "broker/cli/signals.h"
#include "broker/ops/execution.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Beyond any limit on code, so that the broker's own refusal is the one that users see. */
#define MAX_SCRIPT_BYTES ((size_t)64 << 20)
#define EXIT_BY_SIGNAL 128
#define KERNEL_START_MS 60000

struct run_flags {
    struct broker_flags broker;
    const char *code, *language, *sandbox, *context, *profile, *output, *save_notebook;
    struct strings inputs, variables, operands;
    struct parameter_flags parameters;
    double timeout_s;
    bool json, no_save, wait_for_stdin, allows_errors;
};

struct run {
    const struct run_flags *flags;
    json_t *args; /* For each call that runs code. */
    struct notebook *notebook;
    struct client *client;
    char *sandbox_id;
    bool owns_sandbox;
    bool reader_gone, write_failed, missed_output, stdin_unread;
    json_t *inputs;    /* From list_workspace. */
    json_t *new_files; /* A set of paths. */
    bool has_unnamed_files;
    struct saved_files saved;
    json_t *last_reply;
};

static const char *language_of_file(const char *path)
{
    static const char *const by_extension[][2] = {
        { ".js", "javascript" }, { ".mjs", "javascript" }, { ".cjs", "javascript" },
        { ".ts", "typescript" }, { ".sh", "bash" },        { ".bash", "bash" },
        { ".r", "r" },
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(by_extension); i++)
        if (strcasecmp(extension, by_extension[i][0]) == 0)
            return by_extension[i][1];
    return NULL;
}

static bool needs_a_job(const char *path)
{
    static const char *const extensions[] = {
        ".c", ".cc", ".cpp", ".go", ".rs", ".java", ".rb", ".pl", ".php", ".lua"
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0)
            return true;
    return false;
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new(object, key, json_text(text));
}

static int add_variables(struct run *self, struct error *err)
{
    json_auto_t *env = json_object();
    for (size_t i = 0; i < self->flags->variables.count; i++) {
        const char *word = self->flags->variables.items[i], *equals = strchr(word, '=');
        auto_free char *name = xmemdup(word, strcspn(word, "="));
        const char *value = equals ? equals + 1 : getenv(name);
        if (!value)
            return error_set(err, ERR_INVALID, "--env %s: no such variable is set here; write %s=VALUE", name, name);
        if (json_object_set_new(env, name, json_text(value)) < 0)
            return error_set(err, ERR_INVALID, "--env: a name is not UTF-8");
    }
    return json_object_size(env) > 0 ? json_object_set(self->args, "env", env) : 0;
}

/* `path` is NULL for -c. */
static int add_script(struct run *self, const char *path, const struct buffer *bytes, struct error *err)
{
    const struct strings *operands = &self->flags->operands;
    bool is_stdin = path && strcmp(path, "-") == 0;
    auto_buffer struct buffer code = { 0 };
    if (source_text_decode(&code, buffer_text(bytes), bytes->size, err) < 0)
        return error_wrap(err, "%s", is_stdin ? "stdin" : path ? path : "-c");
    json_object_set_new(self->args, "code", json_bytes(buffer_text(&code), code.size));

    json_t *argv = json_pack("[o]", json_text(path ? path : "-c"));
    for (size_t i = path ? 1 : 0; i < operands->count; i++)
        json_array_append_new(argv, json_text(operands->items[i]));
    json_object_set_new(self->args, "argv", argv);
    if (path && !is_stdin) {
        set_text(self->args, "filename", basename(path));
        set_text(self->args, "language", language_of_file(path));
    }
    json_t *piped = NULL;
    self->stdin_unread = !is_stdin && !self->flags->wait_for_stdin && !input_stdin_is_meant(buffer_text(&code));
    if (!is_stdin && !self->stdin_unread && input_read_stdin(&piped, err) < 0)
        return -1;
    return piped ? json_object_set_new(self->args, "stdin", piped) : 0;
}

static bool has_parameters(const struct run_flags *flags)
{
    return flags->parameters.files.count + flags->parameters.typed.count + flags->parameters.raw.count > 0;
}

static int add_parameters(struct run *self, struct error *err)
{
    json_auto_t *parameters = parameters_read(&self->flags->parameters, err);
    return parameters ? notebook_inject(self->notebook, parameters, json_get_text(self->args, "language"), err) : -1;
}

static int load_program(struct run *self, struct error *err)
{
    const struct run_flags *flags = self->flags;
    const char *path = flags->code ? NULL : flags->operands.count ? flags->operands.items[0] : "-";
    bool is_notebook = path && notebook_named(path);
    if (is_notebook ? flags->operands.count > 1 : flags->save_notebook != NULL)
        return error_set(err, ERR_INVALID,
                         is_notebook ? "a notebook takes no arguments" : "--save-notebook needs an .ipynb file");
    if (!is_notebook && (has_parameters(flags) || flags->allows_errors))
        return error_set(err, ERR_INVALID, "parameters and --allow-errors need an .ipynb file");
    if (path && !flags->language && needs_a_job(path))
        return error_set(err, ERR_INVALID,
                         "%s: use 'cellblock job' for this language, or name a kernel with --language", path);

    auto_buffer struct buffer bytes = { 0 };
    if (!path)
        buffer_append_text(&bytes, flags->code);
    else if (input_read_file(path, is_notebook ? NOTEBOOK_MAX_BYTES : MAX_SCRIPT_BYTES, &bytes, err) < 0)
        return -1;
    if (!is_notebook)
        return add_script(self, path, &bytes, err);
    self->notebook = notebook_parse(buffer_text(&bytes), bytes.size, err);
    if (!self->notebook)
        return error_wrap(err, "%s", path);
    set_text(self->args, "language", notebook_language(self->notebook));
    return 0;
}

static int prepare(struct run *self, struct error *err)
{
    const struct run_flags *flags = self->flags;
    for (size_t i = 0; i < flags->inputs.count; i++)
        if (access(flags->inputs.items[i], R_OK) < 0)
            return error_set(err, ERR_INVALID, "%s: %s", flags->inputs.items[i], strerror(errno));
    if (add_variables(self, err) < 0 || load_program(self, err) < 0)
        return -1;
    set_text(self->args, "language", flags->language);
    set_text(self->args, "context_id", flags->context);
    if (flags->timeout_s > 0)
        json_object_set_new(self->args, "timeout_s", json_real(flags->timeout_s));
    if (flags->save_notebook)
        json_object_set_new(self->args, "display_ids", json_true());
    return has_parameters(flags) ? add_parameters(self, err) : 0;
}

static bool files_outlast_run(const struct run_flags *flags)
{
    return flags->sandbox || flags->context || flags->broker.workspace;
}

/* On a server, a run that names no sandbox or context gets a sandbox of its own. */
static int enter_sandbox(struct run *self, struct error *err)
{
    const struct run_flags *flags = self->flags;
    bool names_place = flags->sandbox || flags->context;
    const struct broker_flags *own = &flags->broker;
    if (flags->profile && names_place)
        return error_set(err, ERR_INVALID,
                         "--profile is for a new sandbox; the one that you name has its profile already");
    if (flags->profile && strcmp(flags->profile, "standard") != 0 && (own->mounts.count || own->allowed_hosts.count))
        return error_set(err, ERR_INVALID,
                         "--mount and --allow-host change only the standard profile; for %s, use --config",
                         flags->profile);
    self->client = client_new(names_place ? CLIENT_SERVER : CLIENT_ANY, &flags->broker, err);
    if (!self->client)
        return -1;
    client_catch_signals(self->client);

    json_auto_t *created = NULL;
    if ((client_url(self->client) || flags->profile) && !names_place) {
        json_t *args = json_object();
        set_text(args, "profile", flags->profile);
        set_text(args, "workspace", flags->broker.workspace);
        set_text(args, "environment", flags->broker.environment);
        if (!(created = client_call(self->client, "create_sandbox", args, err)))
            return -1;
    }
    const char *new_id = json_get_text(created, "sandbox_id");
    self->owns_sandbox = new_id != NULL;
    set_text(self->args, "sandbox_id", new_id ? new_id : flags->sandbox ? flags->sandbox : "default");
    self->sandbox_id = xstrdup(json_get_text(self->args, "sandbox_id"));
    for (size_t i = 0; i < flags->inputs.count; i++)
        if (input_upload(self->client, self->sandbox_id, flags->inputs.items[i], err) < 0)
            return -1;
    bool may_be_searched = flags->inputs.count > 0 && !flags->no_save && !files_outlast_run(flags);
    return may_be_searched ? list_workspace(self->client, self->sandbox_id, self->inputs, err) : 0;
}

static void on_event(void *arg, const json_t *event)
{
    struct run *self = arg;
    if (self->notebook)
        notebook_event(self->notebook, event);
    if (self->flags->json || self->reader_gone)
        return;
    self->missed_output |= strcmp(json_get_text(event, "type"), "skipped") == 0;
    self->reader_gone = !output_show_event(event);
    if (!self->reader_gone)
        return;
    self->write_failed = errno != EPIPE;
    if (self->write_failed)
        print_note("write to stdout: %s", strerror(errno));
    signals_note(SIGPIPE);
}

/* The code gets a KeyboardInterrupt, so that it can tidy up and say where it was. */
static bool on_interrupt(void *arg)
{
    struct run *self = arg;
    const char *context = self->flags->context;
    if (!context && json_get_text(self->args, "language"))
        return false;
    struct error ignored;
    json_t *args = json_pack("{ss}", "sandbox_id", self->sandbox_id);
    set_text(args, "context_id", context);
    json_auto_t *reply = client_call(self->client, "interrupt_context", args, &ignored);
    return reply != NULL;
}

/* A script in another language needs no kernel, which may well not be installed. */
static bool suits_fresh_process(const struct run *self)
{
    static const char *const languages[] = { "bash", "sh", "shell", "javascript", "js", "node", "nodejs" };
    const char *language = json_get_text(self->args, "language");
    for (size_t i = 0; language && !self->notebook && !self->flags->context && i < COUNT_OF(languages); i++)
        if (strcasecmp(language, languages[i]) == 0)
            return true;
    return false;
}

static void note_new_files(struct run *self, const json_t *reply)
{
    size_t index;
    json_t *name;
    json_array_foreach (json_object_get(reply, "files"), index, name)
        json_object_set_new(self->new_files, json_string_value(name), json_true());
    self->has_unnamed_files |= json_array_size(json_object_get(reply, "files")) >= MAX_NAMED_FILES;
}

/* In a sandbox that is about to end, all that is not as we put it there is new. One that lasts keeps the rest. */
static void find_unnamed_files(struct run *self)
{
    if (files_outlast_run(self->flags)) {
        print_note("only the first %d new files are saved; 'cellblock cp' fetches the others", MAX_NAMED_FILES);
        return;
    }
    struct error err;
    json_auto_t *all = json_object();
    if (list_workspace(self->client, self->sandbox_id, all, &err) < 0) {
        print_note("could not list the new files: %s", err.message);
        self->saved.failed = true;
    }
    const char *name;
    json_t *mark;
    json_object_foreach (all, name, mark)
        if (!json_equal(json_object_get(self->inputs, name), mark))
            json_object_set(self->new_files, name, mark);
}

static int run_once(struct run *self, struct error *err)
{
    struct client_call call = { "run_code", self->args, on_event, .interrupt = on_interrupt, .arg = self };
    if (suits_fresh_process(self)) {
        call.operation = "exec_command";
        json_t *argv = json_object_get(self->args, "argv");
        if (json_array_size(argv) > 1)
            return error_set(err, ERR_INVALID, "only Python scripts take arguments here; use 'cellblock job'");
        json_object_del(self->args, "argv");
        json_object_del(self->args, "filename");
    }
    json_decref(self->last_reply);
    self->last_reply = client_perform(self->client, &call, err);
    if (!self->last_reply)
        return -1;
    if (!self->flags->json)
        output_show_ending(self->last_reply);
    if (!self->flags->no_save)
        save_images(&self->saved, self->last_reply);
    note_new_files(self, self->last_reply);
    return 0;
}

/* A replayed timeout can pass while the kernel still starts, and then nothing has run. */
static int run_cell(struct run *self, struct error *err)
{
    uint64_t give_up_ms = clock_monotonic_ms() + KERNEL_START_MS;
    while (run_once(self, err) < 0)
        if (!notebook_expects_timeout(self->notebook) || strcmp(err->code, "context_busy") != 0 ||
            clock_monotonic_ms() > give_up_ms)
            return -1;
    return 0;
}

/* Returns the exit code, or -1. */
static int run_notebook(struct run *self, struct error *err)
{
    json_auto_t *shared = json_incref(self->args);
    json_t *args;
    while (!client_caught_signal(self->client) && (args = notebook_next(self->notebook, self->flags->json))) {
        json_object_update_missing(args, shared);
        json_decref(self->args);
        self->args = args;
        if (run_cell(self, err) < 0)
            return -1;
        if (!notebook_record(self->notebook, self->last_reply, self->flags->allows_errors))
            return output_exit_code(self->last_reply);
    }
    return EXIT_SUCCESS;
}

static void report_results(struct run *self)
{
    if (self->stdin_unread && input_stdin_has_bytes())
        print_note("input came on stdin too late for the run, which saw none; --wait-stdin waits for it");
    if (!self->flags->no_save && self->has_unnamed_files && !client_has_given_up(self->client))
        find_unnamed_files(self);
    if (!self->flags->no_save)
        save_files(&self->saved, self->client, self->sandbox_id, self->new_files);
    size_t index;
    json_t *path;
    if (!self->flags->json) {
        json_array_foreach (self->saved.paths, index, path)
            print_note("saved %s", json_string_value(path));
    } else if (self->last_reply) {
        json_object_set(self->last_reply, "saved", self->saved.paths);
        print_json(self->last_reply);
    }
}

static int execute(struct run *self)
{
    struct error err;
    int code = -1;
    if (prepare(self, &err) == 0 && enter_sandbox(self, &err) == 0) {
        code = self->notebook             ? run_notebook(self, &err)
               : run_once(self, &err) < 0 ? -1
                                          : output_exit_code(self->last_reply);
        report_results(self);
        if (self->flags->save_notebook && notebook_save(self->notebook, self->flags->save_notebook, &err) < 0)
            code = -1;
    }
    if (self->write_failed)
        return EXIT_OUR_FAULT;
    if (self->client && client_caught_signal(self->client))
        return EXIT_BY_SIGNAL + client_caught_signal(self->client);
    if (code < 0)
        return report_error(&err);
    return code == EXIT_SUCCESS && (self->saved.failed || self->missed_output) ? EXIT_OUR_FAULT : code;
}

static int run_with(const struct run_flags *flags)
{
    struct run self = {
        .flags = flags,
        .args = json_object(),
        .inputs = json_object(),
        .new_files = json_object(),
        .saved = { .folder = flags->output, .paths = json_array() },
    };
    int code = execute(&self);
    struct error ignored;
    if (self.owns_sandbox)
        json_decref(
            client_call(self.client, "delete_sandbox", json_pack("{ss}", "sandbox_id", self.sandbox_id), &ignored));
    client_destroy(&self.client);
    notebook_destroy(&self.notebook);
    json_decref(self.args);
    json_decref(self.inputs);
    json_decref(self.new_files);
    json_decref(self.saved.paths);
    json_decref(self.last_reply);
    free(self.sandbox_id);
    return code;
}

static int parse(struct run_flags *flags, int argc, char **argv)
{
    const struct usage usage = {
        .command = "run",
        .operands = "[FILE | -c CODE | -] [-- ARGUMENTS]",
        .description = "Runs a script, a notebook (.ipynb) or stdin in a sandbox, and shows its output\n"
                       "as it comes. Images and new files are saved, and their paths printed on stderr.\n"
                       "It needs no server, but uses the one at CELLBLOCK_URL if that is set.\n"
                       "Exit status: 0, 1 (the code failed), 2 (usage), 124 (timeout), 125 (our fault).",
        .max_operands = SIZE_MAX,
        .flags =
            (const struct flag[]){
                { "code", 'c', "CODE", "run this text", .text = &flags->code },
                { "input", 'i', "PATH", "copy a file or folder in first (repeatable)", .list = &flags->inputs },
                { "output", 'o', "DIR", "where to save; default cellblock-output", .text = &flags->output },
                { "no-save", 0, NULL, "save no images or files", .on = &flags->no_save },
                { "language", 'l', "NAME", "default: by the file's name, else python", .text = &flags->language },
                { "timeout", 't', "SECONDS", "for the script, or each cell; default 50", .number = &flags->timeout_s },
                { "env", 'e', "NAME[=VALUE]", "set a variable, or pass one on (repeatable)",
                  .list = &flags->variables },
                { "wait-stdin", 0, NULL, "read stdin to its end, however slow", .on = &flags->wait_for_stdin },
                { "json", 0, NULL, "print the reply as JSON, and nothing else", .on = &flags->json },
                { "save-notebook", 0, "FILE", "write the executed notebook here", .text = &flags->save_notebook },
                { "param", 'p', "NAME=VALUE", "set a notebook's parameter (repeatable)",
                  .list = &flags->parameters.typed, .is_pair = true },
                { "param-raw", 'r', "NAME=VALUE", "the same, but always as text", .list = &flags->parameters.raw,
                  .is_pair = true },
                { "params-file", 'f', "FILE", "take parameters from this JSON object",
                  .list = &flags->parameters.files },
                { "allow-errors", 0, NULL, "go on after a notebook's cell raises", .on = &flags->allows_errors },
                { "profile", 0, "NAME", "give the sandbox this profile", .text = &flags->profile },
                { "sandbox", 0, "ID", "run in this sandbox of a server", .text = &flags->sandbox },
                { "context", 0, "ID", "run in this context of a server", .text = &flags->context },
                SANDBOX_FLAGS(flags->broker),
                BROKER_FLAGS(flags->broker),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, &flags->operands);
    if (code != FLAGS_PARSED)
        return code;
    if (!flags->code && flags->operands.count == 0 && isatty(STDIN_FILENO))
        return usage_error(&usage, "give a FILE or -c CODE, or pipe code in");
    if (flags->broker.environment && (flags->sandbox || flags->context))
        return usage_error(&usage, "--environment is for a new sandbox, so it cannot go with --sandbox or --context");
    if (flags->broker.workspace && (flags->sandbox || flags->context))
        return usage_error(&usage, "--workspace is for a new sandbox, so it cannot go with --sandbox or --context");
    return *flags->output ? FLAGS_PARSED : usage_error(&usage, "--output needs a DIR");
}

int cli_run(int argc, char **argv)
{
    struct run_flags flags = { .output = "cellblock-output" };
    int code = parse(&flags, argc, argv);
    if (code == FLAGS_PARSED)
        code = run_with(&flags);
    broker_flags_free(&flags.broker);
    parameter_flags_free(&flags.parameters);
    strings_free(&flags.inputs);
    strings_free(&flags.variables);
    strings_free(&flags.operands);
    return code;
}
