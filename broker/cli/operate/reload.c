#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

int cli_reload(int argc, char **argv)
{
    struct broker_flags server = { 0 };
    bool as_json = false;
    const struct flag flags[] = { JSON_FLAG(as_json), STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { "reload", "",
                                 "Has the server read its --config file again, and lists what changed. A fault in\n"
                                 "the file, or a setting that needs a restart, changes nothing and exits with 2.",
                                 .flags = flags };
    int code = flags_parse(&usage, argc, argv, NULL);
    json_auto_t *reply = NULL;
    if (code != FLAGS_PARSED || (code = call_server(&server, "reload_config", NULL, &reply)) != EXIT_SUCCESS)
        return code;
    const json_t *changed = json_object_get(reply, "changed");
    if (as_json)
        print_json(reply);
    else if (json_array_size(changed) == 0)
        print_plain_line("Nothing has changed.");
    for (size_t i = 0; !as_json && i < json_array_size(changed); i++)
        print_plain_line("changed: %s", json_string_value(json_array_get(changed, i)));
    print_notices(reply);
    return EXIT_SUCCESS;
}
