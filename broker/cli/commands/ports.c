#include "base/json.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

static void print_link(const json_t *port)
{
    print_plain_line("%s", json_get_text(port, "link"));
}

int cli_ports(int argc, char **argv)
{
    static const struct column columns[] = { { "PORT", "port" }, { "PUBLIC", "public" }, { "LINK", "link" }, { 0 } };
    static const struct subcommand subcommands[] = {
        { "list", .summary = "list a sandbox's exposed ports", .description = "Lists a sandbox's exposed ports.",
          .operation = "list_ports", .arguments = { { "sandbox_id", .value_name = "SANDBOX" } }, .list = "ports",
          .columns = columns },
        { "expose", .summary = "give a port a URL",
          .description = "Gives a server in a sandbox a URL, and prints a link that opens it.",
          .operation = "expose_port",
          .arguments = { { "sandbox_id", .value_name = "SANDBOX" },
                         { "port", .value_name = "PORT" },
                         { "public", "public", NULL, "let in anyone who has the URL" } },
          .print = print_link },
        { "close", .summary = "take a port's URL away",
          .description = "Takes a port's URL and token away, and ends its open requests.", .operation = "close_port",
          .arguments = { { "sandbox_id", .value_name = "SANDBOX" }, { "port", .value_name = "PORT" } } },
        { 0 },
    };
    return subcommand_dispatch("ports", subcommands, argc, argv);
}
