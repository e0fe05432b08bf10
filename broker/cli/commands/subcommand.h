/* subcommand.h: commands such as `keys create`, most of which make one call to a server and print its reply. */
#pragma once

#include "broker/cli/commands/flags.h"
#include "broker/cli/print.h"

struct subcommand {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
};

/* Runs the entry that argv[1] names, or else the first. `subcommands` ends with `{ 0 }`. */
int subcommand_dispatch(const char *command, const struct subcommand *subcommands, int argc, char **argv);

/* These steal `args` and return an exit code, having reported any failure. On success the result is new. */
MUST_USE int call_server(const struct broker_flags *flags, const char *operation, json_t *args, json_t **reply);
MUST_USE int list_from_server(const struct broker_flags *flags, const char *operation, json_t *args,
                              const char *list_name, json_t **entries);

void print_rows(const struct column *columns, const json_t *rows, bool as_json);
/* Prints the words, with control characters spelled out, and a newline. */
PRINTF_LIKE(1, 2) void print_plain_line(const char *format, ...);

// clang-format off
#define JSON_FLAG(variable) { "json", 0, NULL, "print JSON", .on = &(variable) }
#define KEY_FLAG(variable) { "key", 0, "KEY_ID", "for an admin: only this key's", .text = &(variable) }
// clang-format on
