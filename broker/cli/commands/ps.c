#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

int cli_ps(int argc, char **argv)
{
    static const struct column columns[] = {
        { "SANDBOX", "sandbox_id" }, { "STATE", "state" },         { "KEY", "key_id" },
        { "PROFILE", "profile" },    { "WORKSPACE", "workspace" }, { "MEMORY_MB", "limits.memory_mb" },
        { "CREATED", "created_at" }, { "METADATA", "metadata" },   { 0 },
    };
    struct broker_flags flags = { 0 };
    bool as_json = false;
    const struct usage usage = {
        .command = "ps",
        .operands = "",
        .description = "Lists the live sandboxes of the server at CELLBLOCK_URL, or else of the one that\n"
                       "uses the state folder.",
        .flags =
            (const struct flag[]){
                { "json", 0, NULL, "print them as JSON", .on = &as_json },
                STATE_DIR_FLAG(flags),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;

    json_auto_t *sandboxes = NULL;
    if ((code = list_from_server(&flags, "list_sandboxes", NULL, "sandboxes", &sandboxes)) != EXIT_SUCCESS)
        return code;
    json_auto_t *listing = json_pack("{sO}", "sandboxes", sandboxes);
    if (as_json)
        print_json(listing);
    else
        print_table(columns, sandboxes);
    return EXIT_SUCCESS;
}
