#include "broker/cli/commands/subcommand.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/operation.h"
#include "broker/cli/client/client.h"

#include <stdio.h>
#include <string.h>

static void print_subcommands(const char *command, const struct subcommand *subcommands)
{
    printf("usage: cellblock %s [SUBCOMMAND] [OPTIONS]\n\nsubcommands:\n", command);
    for (const struct subcommand *each = subcommands; each->name; each++)
        printf("  %-12s %s%s\n", each->name, each->summary, each == subcommands ? " (the default)" : "");
    printf("\n'cellblock %s SUBCOMMAND --help' shows its options.\n", command);
}

struct call_values {
    struct broker_flags server;
    bool as_json, on[MAX_CALL_ARGUMENTS];
    const char *texts[MAX_CALL_ARGUMENTS];
};

/* Returns FLAGS_PARSED with `args` filled, or the code to exit with. */
static int parse_call(const char *command, const struct subcommand *row, int argc, char **argv,
                      struct call_values *values, json_t *args)
{
    struct flag flags[MAX_CALL_ARGUMENTS + 3] = { 0 }, *next = flags;
    auto_buffer struct buffer operand_names = { 0 };
    size_t count = 0, operand_count = 0;
    for (; count < MAX_CALL_ARGUMENTS && row->arguments[count].name; count++) {
        const struct call_argument *each = &row->arguments[count];
        if (!each->flag)
            buffer_printf(&operand_names, "%s%s", operand_count++ ? " " : "", each->value_name);
        else if (each->value_name)
            *next++ = (struct flag){ each->flag, 0, each->value_name, each->help, .text = &values->texts[count] };
        else
            *next++ = (struct flag){ each->flag, 0, NULL, each->help, .on = &values->on[count] };
    }
    if (row->list)
        *next++ = (struct flag)JSON_FLAG(values->as_json);
    *next = (struct flag)STATE_DIR_FLAG(values->server);

    auto_free char *name = xasprintf("%s %s", command, row->name);
    const struct usage usage = { name,  buffer_text(&operand_names),   row->description,
                                 flags, .min_operands = operand_count, .max_operands = operand_count };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    for (size_t i = 0, operand = 0; code == FLAGS_PARSED && i < count; i++) {
        const char *text = row->arguments[i].flag ? values->texts[i] : operands.items[operand++];
        const struct field *field = schema_find(operation_named(row->operation)->fields, row->arguments[i].name);
        if (text || values->on[i])
            json_object_set_new(args, row->arguments[i].name, text ? schema_value_from_text(field, text) : json_true());
    }
    return code;
}

static int run_row(const char *command, const struct subcommand *row, int argc, char **argv)
{
    if (row->run)
        return row->run(argc, argv);
    struct call_values values = { 0 };
    json_auto_t *args = json_object(), *result = NULL;
    int code = parse_call(command, row, argc, argv, &values, args);
    if (code != FLAGS_PARSED)
        return code;
    code = row->list ? list_from_server(&values.server, row->operation, take_ptr(&args), row->list, &result)
                     : call_server(&values.server, row->operation, take_ptr(&args), &result);
    if (result && (values.as_json || row->columns))
        print_rows(row->columns, result, values.as_json);
    else if (result && row->print)
        row->print(result);
    return code;
}

int subcommand_dispatch(const char *command, const struct subcommand *subcommands, int argc, char **argv)
{
    if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        print_subcommands(command, subcommands);
        return EXIT_SUCCESS;
    }
    if (argc == 1 || argv[1][0] == '-')
        return run_row(command, subcommands, argc, argv);
    for (const struct subcommand *each = subcommands; each->name; each++) {
        if (strcmp(argv[1], each->name) == 0)
            return run_row(command, each, argc - 1, argv + 1);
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
