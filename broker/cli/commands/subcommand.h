/* subcommand.h: commands such as `keys create`, most of which make one call to a server and print its reply. */
#pragma once

#include "broker/cli/commands/flags.h"
#include "broker/cli/print.h"

#define MAX_CALL_ARGUMENTS 8

/* Where one argument of an operation comes from. */
struct call_argument {
    const char *name;
    const char *flag;       /* NULL for an operand. Operands are required, in this order. */
    const char *value_name; /* NULL for a flag that is only on or off. */
    const char *help;
};

struct subcommand {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;

    /* With no `run`, the row is the whole subcommand: one call to a server. */
    const char *description; /* As in `struct usage`. */
    const char *operation;
    struct call_argument arguments[MAX_CALL_ARGUMENTS];
    const char *list; /* The reply's member that holds a list. Every page is fetched, and --json is offered. */
    const struct column *columns;       /* Prints that list as a table. */
    void (*print)(const json_t *value); /* Or prints the list, or the reply, in its own way. Optional. */
};

/* Runs the entry that argv[1] names, or else the first. `subcommands` ends with `{ 0 }`. */
int subcommand_dispatch(const char *command, const struct subcommand *subcommands, int argc, char **argv);

/* These steal `args` and return an exit code, having reported any failure. On success the result is new. */
MUST_USE int call_server(const struct broker_flags *flags, const char *operation, json_t *args, json_t **reply);
MUST_USE int list_from_server(const struct broker_flags *flags, const char *operation, json_t *args,
                              const char *list_name, json_t **entries);

void print_rows(const struct column *columns, const json_t *rows, bool as_json);

// clang-format off
#define JSON_FLAG(variable) { "json", 0, NULL, "print JSON", .on = &(variable) }
#define KEY_ARGUMENT { "key_id", "key", "ID|NAME", "for an admin: only this key's" }
#define KEY_FLAG(variable) { "key", 0, "ID|NAME", "for an admin: only this key's", .text = &(variable) }
// clang-format on
