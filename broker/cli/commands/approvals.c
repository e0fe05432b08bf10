#include "base/json.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <stdio.h>
#include <string.h>

static void print_value(const char *label, const json_t *value)
{
    bool is_code = strcmp(label, "code") == 0 || strcmp(label, "command") == 0 || strcmp(label, "content") == 0;
    if (json_is_string(value) && is_code) {
        print_block(label, json_string_value(value), json_string_length(value));
        return;
    }
    auto_buffer struct buffer text = { 0 };
    json_append(&text, value, JSON_ENCODE_ANY);
    print_plain_line("  %s: %s", label, text.data);
}

static void print_arguments(json_t *args)
{
    const char *name;
    json_t *value;
    json_object_foreach (args, name, value) {
        if (strcmp(name, "files") != 0 || !json_is_object(json_array_get(value, 0))) {
            print_value(name, value);
            continue;
        }
        for (size_t i = 0; i < json_array_size(value); i++)
            print_arguments(json_array_get(value, i));
    }
}

static void print_approval(const json_t *approval)
{
    auto_buffer struct buffer name = { 0 };
    json_append(&name, json_object_get(approval, "key_name"), JSON_ENCODE_ANY);
    print_plain_line("%s  %s by %s (%s), waiting until %s", json_get_text(approval, "approval_id"),
                     json_get_text(approval, "operation"), buffer_text(&name), json_get_text(approval, "key_id"),
                     json_get_text(approval, "expires_at"));
    print_arguments(json_object_get(approval, "args"));
    putchar('\n');
}

static void print_approvals(const json_t *approvals)
{
    if (json_array_size(approvals) == 0)
        puts("No call waits for approval.");
    for (size_t i = 0; i < json_array_size(approvals); i++)
        print_approval(json_array_get(approvals, i));
}

int cli_approvals(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        { "list", .summary = "show the calls that wait, with their code",
          .description = "Shows the calls that wait for approval, with their code. Control characters are\n"
                         "spelled out, and the values of `env` are hidden.",
          .operation = "list_approvals", .arguments = { KEY_ARGUMENT }, .list = "approvals", .print = print_approvals },
        { "approve", .summary = "let a call go on", .description = "Lets a waiting call go on.",
          .operation = "approve_call", .arguments = { { "approval_id", .value_name = "APPROVAL_ID" } } },
        { "deny", .summary = "refuse a call", .description = "Refuses a waiting call.", .operation = "deny_call",
          .arguments = { { "approval_id", .value_name = "APPROVAL_ID" },
                         { "reason", "reason", "TEXT", "told to the caller" } } },
        { 0 },
    };
    return subcommand_dispatch("approvals", subcommands, argc, argv);
}
