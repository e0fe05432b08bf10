/* flags.h: a command's flags as one table, which both parses them and prints --help. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#include <jansson.h>

enum exit_code { EXIT_CODE_FAILED = 1, EXIT_USAGE = 2, EXIT_TIMED_OUT = 124, EXIT_OUR_FAULT = 125 };

/* Exactly one of `on`, `text`, `number` and `list` says where the value goes. */
struct flag {
    const char *name;       /* "state-dir" takes --state-dir VALUE and --state-dir=VALUE. */
    char letter;            /* Optional. */
    const char *value_name; /* "DIR"; NULL with `on`. */
    const char *help;
    bool *on;
    const char **text;    /* Points into argv. */
    double *number;       /* Finite and above zero. */
    struct strings *list; /* May be given many times. */
    bool is_pair;         /* The list gets NAME=VALUE, which may also be given as two words. */
};

struct usage {
    const char *command;      /* "keys create" */
    const char *operands;     /* "NAME [FILE]", or "" */
    const char *description;  /* Sentences, with newlines before column 80. */
    const struct flag *flags; /* Ended by `{ 0 }`; may be NULL. */
    size_t min_operands, max_operands;
    bool operand_ends_flags; /* What follows the first operand is not ours, as with a script's arguments. */
};

#define FLAGS_PARSED (-1)

/* argv[0] is the command's name. Returns FLAGS_PARSED with `operands` filled (it may be NULL if none are taken), or
 * else the code to exit with, having printed the help or the mistake. */
MUST_USE int flags_parse(const struct usage *usage, int argc, char **argv, struct strings *operands);
/* Prints a mistake in the command line and returns EXIT_USAGE. */
PRINTF_LIKE(2, 3) int usage_error(const struct usage *usage, const char *format, ...);
/* Prints "cellblock: message" with control characters spelled out. Returns EXIT_USAGE for a refusal that is the
 * caller's to mend (a 4xx), else EXIT_OUR_FAULT. */
int report_error(const struct error *err);

/* Reads a length of time such as 90s, 15m, 2h or 7d as a time that far before (-1) or after (1) now, in a new JSON
 * string. Any other text is passed on as it is, for the server to read as a time. NULL gives null. */
json_t *flags_time(const char *text, int direction);

/* What a broker is started with, or found by. A zeroed struct holds the defaults. */
struct broker_flags {
    const char *state_dir, *config, *python, *workspace, *environment, *mcp_config;
    struct strings mounts, allowed_hosts;
    bool ignores_profiles;
};

void broker_flags_free(struct broker_flags *self);
#define auto_broker_flags __attribute__((cleanup(broker_flags_free)))

/* Rows for a table of flags; `flags` is a struct broker_flags. */
// clang-format off
#define STATE_DIR_FLAG(flags) \
    { "state-dir", 0, "DIR", "where keys, workspaces and the audit log are kept", .text = &(flags).state_dir }
#define BROKER_FLAGS(flags) \
    STATE_DIR_FLAG(flags), \
    { "config", 0, "FILE", "read settings from this JSON file", .text = &(flags).config }, \
    { "python", 0, "PATH", "the interpreter for Python kernels", .text = &(flags).python }
#define SANDBOX_FLAGS(flags) \
    { "workspace", 0, "NAME", "keep files and packages in this named workspace", .text = &(flags).workspace }, \
    { "environment", 0, "NAME", "use this environment's software (see `cellblock env`)", .text = &(flags).environment }, \
    { "mount", 0, "DIR[:TARGET]", "show a host folder, read-only (repeatable)", .list = &(flags).mounts }, \
    { "allow-host", 0, "HOST[:PORT]", "allow connections to this host (repeatable)", .list = &(flags).allowed_hosts }
// clang-format on
