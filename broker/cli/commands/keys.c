#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

struct grants {
    const char *name, *policy, *expires, *cpu_per;
    struct strings profiles;
    const char *sandboxes, *memory_mb, *disk_mb, *cpu_s;
};

// clang-format off
#define GRANT_FLAGS(grants) \
    { "name", 0, "NAME", "a label for people", .text = &(grants).name }, \
    { "policy", 0, "JSON|FILE", "what the key may do", .text = &(grants).policy }, \
    { "profile", 0, "NAME", "a profile it may use; the first is its default (repeatable)", .list = &(grants).profiles }, \
    { "expires", 0, "TIME|never", "such as 30d, 12h, 2026-01-31 or 2026-01-31T12:00:00Z", .text = &(grants).expires }, \
    { "sandboxes", 0, "N|none", "quota: live sandboxes", .text = &(grants).sandboxes }, \
    { "memory-mb", 0, "N|none", "quota: the sum of their memory limits", .text = &(grants).memory_mb }, \
    { "disk-mb", 0, "N|none", "quota: their disk limits, and its workspaces", .text = &(grants).disk_mb }, \
    { "cpu-s", 0, "N|none", "quota: CPU seconds", .text = &(grants).cpu_s }, \
    { "cpu-per", 0, "PERIOD", "that quota is for a day, a month, or ever (the default)", .text = &(grants).cpu_per }
// clang-format on

static void grants_free(struct grants *self)
{
    strings_free(&self->profiles);
}

#define auto_grants __attribute__((cleanup(grants_free)))

static json_t *read_policy(const char *text_or_path, struct error *err)
{
    if (text_or_path[strspn(text_or_path, " \t\r\n")] == '{')
        return json_parse_request(text_or_path, strlen(text_or_path), err);
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(text_or_path, 1 << 20, &text, err) < 0)
        return NULL;
    return json_parse_request(buffer_text(&text), text.size, err);
}

/* A new number, null for none, or NULL. A fraction where none belongs is for the server to refuse. */
static json_t *read_quota(const char *text)
{
    if (strcmp(text, "none") == 0)
        return json_null();
    char *end = NULL;
    double value = strtod(text, &end);
    if (*end || !isfinite(value) || value <= 0)
        return NULL;
    return value < 1e15 && value == (double)(json_int_t)value ? json_integer((json_int_t)value) : json_real(value);
}

/* Adds what was given to `args`. Returns an exit code. */
static int add_grants(const struct usage *usage, const struct grants *grants, json_t *args)
{
    struct error err;
    if (grants->name)
        json_object_set_new(args, "name", json_text(grants->name));
    if (grants->policy && json_object_set_new(args, "policy", read_policy(grants->policy, &err)) < 0)
        return usage_error(usage, "--policy: %s", err.message);
    json_auto_t *profiles = json_array(), *quotas = json_object();
    for (size_t i = 0; i < grants->profiles.count; i++)
        json_array_append_new(profiles, json_text(grants->profiles.items[i]));
    const char *const amounts[][3] = { { "sandboxes", "--sandboxes", grants->sandboxes },
                                       { "memory_mb", "--memory-mb", grants->memory_mb },
                                       { "disk_mb", "--disk-mb", grants->disk_mb },
                                       { "cpu_s", "--cpu-s", grants->cpu_s } };
    for (size_t i = 0; i < COUNT_OF(amounts); i++) {
        if (amounts[i][2] && json_object_set_new(quotas, amounts[i][0], read_quota(amounts[i][2])) < 0)
            return usage_error(usage, "%s takes a number above 0, or none to lift the quota", amounts[i][1]);
    }
    if (grants->cpu_per)
        json_object_set_new(quotas, "cpu_per", json_text(grants->cpu_per));
    if (grants->expires)
        json_object_set_new(args, "expires_at",
                            strcmp(grants->expires, "never") == 0 ? json_null() : flags_time(grants->expires, 1));
    if (json_array_size(profiles) > 0)
        json_object_set(args, "profiles", profiles);
    if (json_object_size(quotas) > 0)
        json_object_set(args, "quotas", quotas);
    return EXIT_SUCCESS;
}

/* Sets `key_id` in `args` from an id, or from a name that only one key has. Returns an exit code. */
static int choose_key(const struct usage *usage, const struct broker_flags *flags, const char *given, json_t *args)
{
    json_auto_t *keys = NULL, *wanted = json_text(given), *named = json_array();
    int code = list_from_server(flags, "list_keys", NULL, "keys", &keys);
    if (code != EXIT_SUCCESS)
        return code;
    json_object_set(args, "key_id", wanted);
    size_t i;
    json_t *key;
    json_array_foreach (keys, i, key) {
        if (json_equal(json_object_get(key, "key_id"), wanted))
            return EXIT_SUCCESS;
        if (json_equal(json_object_get(key, "name"), wanted))
            json_array_append(named, json_object_get(key, "key_id"));
    }
    auto_buffer struct buffer ids = { 0 };
    json_array_foreach (named, i, key)
        buffer_printf(&ids, "%s%s", i ? ", " : "", json_string_value(key));
    if (json_array_size(named) > 1)
        return usage_error(usage, "%zu keys are named '%s'; give the id of one: %s", json_array_size(named), given,
                           ids.data);
    if (json_array_size(named) == 1)
        json_object_set(args, "key_id", json_array_get(named, 0));
    return EXIT_SUCCESS;
}

/* A new secret goes to stdout alone, so that `KEY=$(cellblock keys create ...)` works. */
static int change_key(const struct broker_flags *flags, const char *operation, json_t *args, bool as_json)
{
    json_auto_t *reply = NULL;
    int code = call_server(flags, operation, json_incref(args), &reply);
    if (code != EXIT_SUCCESS)
        return code;
    print_notices(reply);
    const char *secret = json_get_text(reply, "key");
    if (as_json || !secret) {
        print_json(reply);
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "The secret of %s, which cannot be shown again:\n", json_get_text(reply, "key_id"));
    print_plain_line("%s", secret);
    return EXIT_SUCCESS;
}

static int create(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    auto_grants struct grants grants = { 0 };
    bool admin = false, as_json = false;
    const struct flag flags[] = {
        GRANT_FLAGS(grants),
        { "admin", 0, NULL, "let it manage keys and approvals", .on = &admin },
        JSON_FLAG(as_json),
        STATE_DIR_FLAG(server),
        { 0 },
    };
    const struct usage usage = { "keys create", "[NAME]", "Makes a key and prints its secret.", flags,
                                 .max_operands = 1 };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    if (operands.count > 0)
        grants.name = operands.items[0];
    json_auto_t *args = json_pack("{sb}", "admin", admin);
    code = add_grants(&usage, &grants, args);
    return code == EXIT_SUCCESS ? change_key(&server, "create_key", args, as_json) : code;
}

/* The server replaces quotas as a whole, while each flag is about one. */
static int keep_other_quotas(const struct broker_flags *flags, json_t *args)
{
    json_t *quotas = json_object_get(args, "quotas");
    if (!quotas)
        return EXIT_SUCCESS;
    json_auto_t *key = NULL;
    int code = call_server(flags, "get_key", json_pack("{sO}", "key_id", json_object_get(args, "key_id")), &key);
    json_object_update_missing(quotas, json_object_get(key, "quotas"));
    return code;
}

/* Parses a subcommand whose operand is a key. Returns FLAGS_PARSED with `key_id` set in `args`, or an exit code. */
static int parse_with_key(struct usage *usage, int argc, char **argv, const struct broker_flags *server, json_t *args)
{
    usage->min_operands = usage->max_operands = 1;
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    code = choose_key(usage, server, operands.items[0], args);
    return code == EXIT_SUCCESS ? FLAGS_PARSED : code;
}

static int update(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    auto_grants struct grants grants = { 0 };
    const struct flag flags[] = { GRANT_FLAGS(grants), STATE_DIR_FLAG(server), { 0 } };
    struct usage usage = { "keys update", "ID|NAME", "Changes what is given, keeps the rest, and prints the result.",
                           .flags = flags };
    json_auto_t *args = json_object();
    int code = parse_with_key(&usage, argc, argv, &server, args);
    if (code != FLAGS_PARSED || (code = add_grants(&usage, &grants, args)) != EXIT_SUCCESS ||
        (code = keep_other_quotas(&server, args)) != EXIT_SUCCESS)
        return code;
    return change_key(&server, "update_key", args, true);
}

static int show(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    const struct flag flags[] = { STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { "keys show", "[ID|NAME]",
                                 "Prints a key's policy, profiles, quotas and use, as JSON. With no operand it is\n"
                                 "the caller's own key, which needs no admin.",
                                 flags, .max_operands = 1 };
    auto_strings struct strings operands = { 0 };
    json_auto_t *args = json_object(), *key = NULL;
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    if (operands.count > 0 && (code = choose_key(&usage, &server, operands.items[0], args)) != EXIT_SUCCESS)
        return code;
    code = call_server(&server, operands.count > 0 ? "get_key" : "get_me", take_ptr(&args), &key);
    if (key)
        print_json(key);
    return code;
}

static int rotate(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    bool as_json = false;
    const struct flag flags[] = { JSON_FLAG(as_json), STATE_DIR_FLAG(server), { 0 } };
    struct usage usage = { "keys rotate", "ID|NAME",
                           "Replaces a key's secret and prints the new one. The key keeps its sandboxes,\n"
                           "workspaces and receipts.",
                           .flags = flags };
    json_auto_t *args = json_object();
    int code = parse_with_key(&usage, argc, argv, &server, args);
    return code == FLAGS_PARSED ? change_key(&server, "rotate_key", args, as_json) : code;
}

static int revoke_key(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    const struct flag flags[] = { STATE_DIR_FLAG(server), { 0 } };
    struct usage usage = { "keys revoke", "ID|NAME",
                           "Revokes a key for good and ends its sandboxes. Its workspaces and receipts stay.",
                           .flags = flags };
    json_auto_t *args = json_object(), *reply = NULL;
    int code = parse_with_key(&usage, argc, argv, &server, args);
    return code == FLAGS_PARSED ? call_server(&server, "revoke_key", take_ptr(&args), &reply) : code;
}

int cli_keys(int argc, char **argv)
{
    static const struct column columns[] = {
        { "KEY ID", "key_id" },      { "NAME", "name" },          { "ADMIN", "admin" },
        { "PROFILES", "profiles" },  { "QUOTAS", "quotas" },      { "CREATED", "created_at" },
        { "EXPIRES", "expires_at" }, { "REVOKED", "revoked_at" }, { 0 },
    };
    static const struct subcommand subcommands[] = {
        { "list", .summary = "list keys", .description = "Lists keys. --json shows their policies too.",
          .operation = "list_keys", .arguments = { { "revoked", "revoked", NULL, "list revoked keys too" } },
          .list = "keys", .columns = columns },
        { "create", create, .summary = "make a key and print its secret" },
        { "show", show, .summary = "print a key's grants and use; by default, your own" },
        { "update", update, .summary = "change a key's name, policy, profiles, quotas or expiry" },
        { "rotate", rotate, .summary = "replace a key's secret" },
        { "revoke", revoke_key, .summary = "revoke a key and end its sandboxes" },
        { 0 },
    };
    return subcommand_dispatch("keys", subcommands, argc, argv);
}
