#include "broker/cli/commands/subcommand.h"

#include "base/memory.h"
#include "base/terminal_text.h"
#include "broker/cli/client/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void print_subcommands(const char *command, const struct subcommand *subcommands)
{
    printf("usage: cellblock %s [SUBCOMMAND] [OPTIONS]\n\nsubcommands:\n", command);
    for (const struct subcommand *each = subcommands; each->name; each++)
        printf("  %-12s %s%s\n", each->name, each->summary, each == subcommands ? " (the default)" : "");
    printf("\n'cellblock %s SUBCOMMAND --help' shows its options.\n", command);
}

int subcommand_dispatch(const char *command, const struct subcommand *subcommands, int argc, char **argv)
{
    if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        print_subcommands(command, subcommands);
        return EXIT_SUCCESS;
    }
    if (argc == 1 || argv[1][0] == '-')
        return subcommands->run(argc, argv);
    for (const struct subcommand *each = subcommands; each->name; each++) {
        if (strcmp(argv[1], each->name) == 0)
            return each->run(argc - 1, argv + 1);
    }
    return usage_error(&(struct usage){ .command = command }, "unknown subcommand '%s'", argv[1]);
}

int call_server(const struct broker_flags *flags, const char *operation, json_t *args, json_t **reply)
{
    json_auto_t *owned = args;
    struct error err;
    auto_client struct client *client = client_new(CLIENT_SERVER, flags, &err);
    *reply = client ? client_call(client, operation, take_ptr(&owned), &err) : NULL;
    return *reply ? EXIT_SUCCESS : report_error(&err);
}

int list_from_server(const struct broker_flags *flags, const char *operation, json_t *args, const char *list_name,
                     json_t **entries)
{
    json_auto_t *owned = args;
    struct error err;
    auto_client struct client *client = client_new(CLIENT_SERVER, flags, &err);
    *entries = client ? client_list(client, operation, take_ptr(&owned), list_name, &err) : NULL;
    return *entries ? EXIT_SUCCESS : report_error(&err);
}

void print_rows(const struct column *columns, const json_t *rows, bool as_json)
{
    if (as_json)
        print_json(rows);
    else
        print_table(columns, rows);
}

void print_plain_line(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    auto_free char *text = xvasprintf(format, values);
    va_end(values);
    auto_buffer struct buffer plain = { 0 };
    terminal_escape_controls(&plain, text, strlen(text));
    puts(buffer_text(&plain));
}
