#include "base/install_paths.h"
#include "base/memory.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <signal.h>
#include <stdint.h>
#include <unistd.h>

#define SYSTEM_PYTHON "/usr/bin/python3"

/* Returns only if the installer could not be started. */
static int become_installer(const struct strings *names, bool all, bool check, struct error *err)
{
    auto_free char *installer = install_share_path("installer/install_languages.py", err);
    if (!installer)
        return -1;
    auto_free char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return error_errno(err, "find this executable");
    auto_strings struct strings argv = { 0 };
    const char *const words[] = {
        SYSTEM_PYTHON, "-I", "-u", installer, all ? "--all" : NULL, check ? "--check" : NULL, "--", program
    };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (words[i])
            strings_add(&argv, words[i]);
    for (size_t i = 0; i < names->count; i++)
        strings_add(&argv, names->items[i]);
    signal(SIGPIPE, SIG_DFL);
    execv(SYSTEM_PYTHON, argv.items);
    return error_errno(err, "run " SYSTEM_PYTHON);
}

static int install(int argc, char **argv)
{
    bool all = false, check = false;
    const struct flag flags[] = {
        { "all", 0, NULL, "every language: several gigabytes", .on = &all },
        { "check", 0, NULL, "install nothing, and only run the programs", .on = &check },
        { 0 },
    };
    const struct usage usage = { "languages install", "[NAME...]",
                                 "Installs languages on this host, and runs a program in each. With no NAME:\n"
                                 "JavaScript, TypeScript, bash and R. Restart a running server afterwards.",
                                 flags, .max_operands = SIZE_MAX };
    auto_strings struct strings names = { 0 };
    int code = flags_parse(&usage, argc, argv, &names);
    if (code != FLAGS_PARSED)
        return code;
    struct error err;
    become_installer(&names, all, check, &err);
    return report_error(&err);
}

static const struct column columns[] = {
    { "NAME", "name" }, { "VERSION", "version" }, { "STATEFUL", "stateful" }, { "JOBS", "jobs" }, { 0 },
};

int cli_languages(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        { "list", NULL, "list the languages that run on a server",
          .description = "Lists the languages that run on a server. The first listing tries each.",
          .operation = "list_languages", .list = "languages", .columns = columns },
        { .name = "install", .run = install, .summary = "install languages on this host" },
        { 0 },
    };
    return subcommand_dispatch("languages", subcommands, argc, argv);
}
