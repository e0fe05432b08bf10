#include "base/json.h"
#include "base/memory.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>

/* It is not waited for, since a browser that was not running lasts as long as its window. */
static void open_in_browser(char *link)
{
    char *program = getenv("BROWSER");
    char *argv[] = { program && *program ? program : "xdg-open", link, NULL };
    unsetenv("CELLBLOCK_API_KEY");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    pid_t child = 0;
    int failure = posix_spawnp(&child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        print_note("could not start %s (%s): open the link yourself", argv[0], strerror(failure));
}

int cli_console(int argc, char **argv)
{
    struct broker_flags flags = { 0 };
    bool only_print = false;
    const struct usage usage = {
        .command = "console",
        .operands = "",
        .description = "Opens the web console of a running server, signed in, with $BROWSER or xdg-open.\n"
                       "The link that it prints holds no key, and works once, within two minutes.",
        .flags =
            (const struct flag[]){
                { "print", 0, NULL, "only print the link", .on = &only_print },
                STATE_DIR_FLAG(flags),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;

    struct error err;
    auto_client struct client *client = client_new(CLIENT_SERVER, &flags, &err);
    json_auto_t *session = client ? client_call(client, "create_session", json_pack("{sb}", "once", true), &err) : NULL;
    if (!session)
        return report_error(&err);
    const char *token = json_get_text(session, "token");
    auto_free char *link = xasprintf("%s/console#ticket=%s", client_url(client), token ? token : "");
    print_plain_line("%s", link);
    if (!only_print)
        open_in_browser(link);
    return EXIT_SUCCESS;
}
