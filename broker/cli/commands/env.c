/* Environments need no server: without CELLBLOCK_URL, a broker inside this command works on the state folder. */
#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "base/whole_file.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <string.h>

#define MAX_FILE_BYTES (2 << 20)
#define PROGRESS_INTERVAL_S 0.2
#define EXIT_BY_SIGNAL 128

// clang-format off
#define PLACE_FLAGS(flags) \
    STATE_DIR_FLAG(flags), { "config", 0, "FILE", "read settings from this JSON file", .text = &(flags).config }
// clang-format on

/* Steals `args`. Returns an exit code, having reported any failure. */
static int call_once(struct broker_flags *flags, const char *operation, json_t *args, json_t **reply)
{
    struct error err;
    json_auto_t *own = args;
    flags->ignores_profiles = true;
    auto_client struct client *client = client_new(CLIENT_ANY, flags, &err);
    *reply = client ? client_call(client, operation, take_ptr(&own), &err) : NULL;
    return *reply ? EXIT_SUCCESS : report_error(&err);
}

static int add_file(json_t *files, const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(path, MAX_FILE_BYTES, &text, err) < 0) {
        err->kind = ERR_INVALID;
        return -1;
    }
    if (strlen(buffer_text(&text)) != text.size)
        return error_set(err, ERR_INVALID, "%s is not text in UTF-8, or in UTF-16 with a byte order mark", path);
    /* Other encodings can differ only in comments, since the names of packages are ASCII. */
    return json_array_append_new(
        files, json_pack("{so so}", "name", json_text(basename(path)), "content", json_text(buffer_text(&text))));
}

/* A server has another working folder. */
static json_t *absolute_image(const char *reference)
{
    const char *path = reference ? strchr(reference, ':') : NULL;
    auto_free char *here = getcwd(NULL, 0);
    if (!path || path[1] == '/' || !here)
        return json_text(reference);
    return json_textf("%.*s:%s/%s", (int)(path - reference), reference, here, path + 1);
}

/* Prints the whole lines of `text`, and keeps the rest. */
static void show_progress(struct buffer *text)
{
    for (const char *end; (end = memchr(buffer_text(text), '\n', text->size));) {
        size_t size = (size_t)(end - text->data);
        auto_buffer struct buffer plain = { 0 };
        terminal_final_text(&plain, text->data, size);
        if (plain.size > 0)
            print_note("%s", plain.data);
        buffer_consume(text, size + 1);
    }
}

/* Returns its last description; NULL if the wait failed or was interrupted. */
static json_t *follow_build(struct client *client, const char *name, struct error *err)
{
    auto_buffer struct buffer unprinted = { 0 };
    for (json_int_t log_from = 0;;) {
        json_t *args = json_pack("{ss sf sI}", "name", name, "wait_s", PROGRESS_INTERVAL_S, "log_from", log_from);
        json_auto_t *reply = client_call(client, "get_environment", args, err);
        if (!reply)
            return NULL;
        bool building = strcmp(json_get_text(reply, "state"), "building") == 0;
        buffer_append_text(&unprinted, json_get_text(reply, "log"));
        if (!building && unprinted.size > 0 && unprinted.data[unprinted.size - 1] != '\n')
            buffer_append_text(&unprinted, "\n");
        show_progress(&unprinted);
        if (!building)
            return take_ptr(&reply);
        log_from = json_get_integer(reply, "log_end", 0);
    }
}

static int build(struct broker_flags *flags, json_t *args)
{
    struct error err;
    const char *name = json_get_text(args, "name");
    flags->ignores_profiles = true;
    auto_client struct client *client = client_new(CLIENT_ANY, flags, &err);
    if (!client)
        return report_error(&err);
    client_catch_signals(client);
    json_auto_t *accepted = client_call(client, "create_environment", json_incref(args), &err);
    json_auto_t *outcome = accepted ? follow_build(client, name, &err) : NULL;
    if (outcome && !json_get_text(outcome, "cause")) {
        print_plain_line("%s is ready, with %zu packages. Use it with --environment %s", name,
                         json_array_size(json_object_get(outcome, "packages")), name);
        return EXIT_SUCCESS;
    }
    int signal = client_caught_signal(client);
    struct error ignored;
    if (accepted && (outcome || signal))
        json_decref(client_call(client, "delete_environment", json_pack("{ss}", "name", name), &ignored));
    if (!outcome && !signal)
        return report_error(&err);
    print_note("%s was not built: %s", name, outcome ? json_get_text(outcome, "cause") : "interrupted");
    return outcome ? EXIT_CODE_FAILED : EXIT_BY_SIGNAL + signal;
}

static int create(int argc, char **argv)
{
    auto_broker_flags struct broker_flags place = { 0 };
    auto_strings struct strings operands = { 0 }, paths = { 0 };
    const char *python = NULL, *image = NULL;
    bool conda = false;
    const struct flag flags[] = {
        { "file", 0, "FILE", "a requirements.txt, pyproject.toml or environment.yml; then any that it refers to",
          .list = &paths },
        { "conda", 0, NULL, "install from conda-forge with micromamba, not with uv", .on = &conda },
        { "python", 0, "VERSION", "such as 3.13", .text = &python },
        { "image", 0, "REF", "a container image: docker://NAME, oci:DIR or docker-archive:FILE", .text = &image },
        PLACE_FLAGS(place),
        { 0 },
    };
    const struct usage usage = { "env create",
                                 "NAME [PACKAGE...]",
                                 "Builds an environment, confined. `env create data` builds the analyst's set.",
                                 flags,
                                 .min_operands = 1,
                                 .max_operands = SIZE_MAX };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    json_auto_t *args = json_pack("{so s[] s[] sb so so}", "name", json_text(operands.items[0]), "packages", "files",
                                  "conda", conda, "python", json_text(python), "image", absolute_image(image));
    for (size_t i = 1; i < operands.count; i++)
        json_array_append_new(json_object_get(args, "packages"), json_text(operands.items[i]));
    struct error err;
    for (size_t i = 0; i < paths.count; i++)
        if (add_file(json_object_get(args, "files"), paths.items[i], &err) < 0)
            return report_error(&err);
    return build(&place, args);
}

static const struct column summary_columns[] = {
    { "NAME", "name" },
    { "STATE", "state" },
    { "KIND", "kind" },
    { "PYTHON", "python" },
    { "BYTES", "size_bytes" },
    { "CREATED", "created_at" },
    { 0 },
};

static int list(int argc, char **argv)
{
    auto_broker_flags struct broker_flags place = { 0 };
    bool as_json = false;
    const struct flag flags[] = { JSON_FLAG(as_json), PLACE_FLAGS(place), { 0 } };
    const struct usage usage = { "env list", "", "Lists environments.", .flags = flags };
    json_auto_t *reply = NULL;
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code == FLAGS_PARSED && (code = call_once(&place, "list_environments", NULL, &reply)) == EXIT_SUCCESS)
        print_rows(summary_columns, json_object_get(reply, "environments"), as_json);
    return code;
}

static void print_environment(json_t *environment)
{
    static const struct column package_columns[] = { { "PACKAGE", "name" }, { "VERSION", "version" }, { 0 } };
    json_auto_t *alone = json_pack("[O]", environment);
    print_table(summary_columns, alone);
    print_plain_line("%s", json_get_text(environment, "cause") ? json_get_text(environment, "cause") : "");
    print_table(package_columns, json_object_get(environment, "packages"));
}

static int print_lock(const json_t *environment)
{
    auto_free char *lock = xstrdup(json_get_text(environment, "lock"));
    if (!lock) {
        print_note("only a ready environment has a lock, and only an admin may read it");
        return EXIT_USAGE;
    }
    char *rest = NULL;
    for (const char *line = strtok_r(lock, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        print_plain_line("%s", line);
    return EXIT_SUCCESS;
}

/* Parses a command line that names one environment, and calls `operation` on it. */
static int call_named(struct usage usage, int argc, char **argv, struct broker_flags *place, const char *operation,
                      json_t **reply)
{
    auto_strings struct strings operands = { 0 };
    usage.min_operands = usage.max_operands = 1;
    int code = flags_parse(&usage, argc, argv, &operands);
    return code != FLAGS_PARSED
               ? code
               : call_once(place, operation, json_pack("{so}", "name", json_text(operands.items[0])), reply);
}

static int show(int argc, char **argv)
{
    auto_broker_flags struct broker_flags place = { 0 };
    bool as_json = false, as_lock = false;
    const struct flag flags[] = {
        { "lock", 0, NULL, "print a file that builds the same versions again", .on = &as_lock },
        JSON_FLAG(as_json),
        PLACE_FLAGS(place),
        { 0 },
    };
    const struct usage usage = { "env show", "NAME", "Shows an environment's packages.", .flags = flags };
    json_auto_t *reply = NULL;
    int code = call_named(usage, argc, argv, &place, "get_environment", &reply);
    if (!reply)
        return code;
    if (as_lock)
        return print_lock(reply);
    if (as_json)
        print_json(reply);
    else
        print_environment(reply);
    return EXIT_SUCCESS;
}

static int delete_named(int argc, char **argv)
{
    auto_broker_flags struct broker_flags place = { 0 };
    const struct flag flags[] = { PLACE_FLAGS(place), { 0 } };
    const struct usage usage = { "env delete", "NAME", "Deletes an environment that is not in use.", .flags = flags };
    json_auto_t *reply = NULL;
    return call_named(usage, argc, argv, &place, "delete_environment", &reply);
}

int cli_env(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        { "list", list, .summary = "list environments" },
        { "create", create, .summary = "build one from packages, a file or an image" },
        { "show", show, .summary = "show one's packages and versions" },
        { "delete", delete_named, .summary = "delete one that is not in use" },
        { 0 },
    };
    return subcommand_dispatch("env", subcommands, argc, argv);
}
