/* Workspaces need no server, so this command reads the state folder itself unless CELLBLOCK_URL names one. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/cli/client/server_address.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"
#include "broker/ops/access/key_scope.h"
#include "broker/store/store.h"
#include "broker/workspaces/workspace_folders.h"

static char *local_root(const struct broker_flags *flags)
{
    auto_free char *folder = flags->state_dir ? xstrdup(flags->state_dir) : store_default_folder();
    return workspace_folders_root(folder);
}

/* Returns FLAGS_PARSED, or the code to exit with. */
static int check_operand(const struct usage *usage, const char *what, const char *text,
                         int (*check)(const json_t *, struct error *))
{
    json_auto_t *value = json_text(text);
    struct error err;
    return text && check(value, &err) < 0 ? usage_error(usage, "%s %s", what, err.message) : FLAGS_PARSED;
}

/* Only a server knows the keys' names. */
static int check_local_key(const struct usage *usage, const char *key_id)
{
    json_auto_t *value = json_text(key_id);
    if (!key_id || server_address_from_environment() || key_id_is_well_formed(value))
        return FLAGS_PARSED;
    return usage_error(usage, "--key is not the id of a key; to give a name, set CELLBLOCK_URL to the server");
}

static int list_local(const struct broker_flags *flags, const char *key_id, json_t **workspaces)
{
    struct error err;
    auto_free char *root = local_root(flags);
    *workspaces = workspace_folders_list(root, key_id, &err);
    return *workspaces ? EXIT_SUCCESS : report_error(&err);
}

static int list(int argc, char **argv)
{
    static const struct column columns[] = {
        { "NAME", "name" },     { "KEY ID", "key_id" },          { "BYTES", "size_bytes" },
        { "IN USE", "in_use" }, { "LAST USED", "last_used_at" }, { 0 },
    };
    auto_broker_flags struct broker_flags server = { 0 };
    const char *key_id = NULL;
    bool as_json = false;
    const struct flag flags[] = { KEY_FLAG(key_id), JSON_FLAG(as_json), STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { "workspaces list", "", "Lists named workspaces. Needs no server.", .flags = flags };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED || (code = check_local_key(&usage, key_id)) != FLAGS_PARSED)
        return code;
    json_auto_t *workspaces = NULL;
    if (server_address_from_environment())
        code = list_from_server(&server, "list_workspaces", json_pack("{so}", "key_id", json_text(key_id)),
                                "workspaces", &workspaces);
    else
        code = list_local(&server, key_id, &workspaces);
    if (code == EXIT_SUCCESS)
        print_rows(columns, workspaces, as_json);
    return code;
}

static int delete_named(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    const char *key_id = NULL;
    const struct flag flags[] = {
        { "key", 0, "ID|NAME", "for an admin: the workspace's owner", .text = &key_id },
        STATE_DIR_FLAG(server),
        { 0 },
    };
    const struct usage usage = {
        "workspaces delete", "NAME",           "Deletes a workspace and all its files. Needs no server.", flags,
        .min_operands = 1,   .max_operands = 1
    };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED || (code = check_local_key(&usage, key_id)) != FLAGS_PARSED ||
        (code = check_operand(&usage, "NAME", operands.items[0], check_workspace_name)) != FLAGS_PARSED)
        return code;
    const char *name = operands.items[0];
    json_auto_t *reply = NULL;
    if (server_address_from_environment())
        return call_server(&server, "delete_workspace", json_pack("{ss so}", "name", name, "key_id", json_text(key_id)),
                           &reply);
    struct error err;
    auto_free char *root = local_root(&server);
    return workspace_folder_delete(root, key_id ? key_id : ADMIN_KEY_ID, name, &err) < 0 ? report_error(&err)
                                                                                         : EXIT_SUCCESS;
}

int cli_workspaces(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        { "list", list, .summary = "list workspaces, with their sizes" },
        { "delete", delete_named, .summary = "delete a workspace and all its files" },
        { 0 },
    };
    return subcommand_dispatch("workspaces", subcommands, argc, argv);
}
