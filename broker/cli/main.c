#include "base/near_match.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/flags.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
#define ROW(name, summary) { #name, cli_##name, summary },
    COMMANDS(ROW)
};

static void print_help(FILE *out)
{
    fputs("usage: cellblock COMMAND [OPTIONS]\n\nRuns untrusted code in confined Jupyter kernels.\n\ncommands:\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-12s %s\n", commands[i].name, commands[i].summary);
    fputs("\noptions:\n"
          "  -h, --help     show this help; 'cellblock COMMAND --help' shows a command's\n"
          "      --version  show the version\n\n"
          "environment:\n"
          "  CELLBLOCK_URL      use this server, in place of a local one or none\n"
          "  CELLBLOCK_API_KEY  the key for it; for 'serve', the admin key\n",
          out);
}

static int run_command(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[0], commands[i].name) == 0)
            return commands[i].run(argc, argv);
    const struct usage usage = { .command = "" };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (near_match(argv[0], commands[i].name))
            return usage_error(&usage, "unknown command '%s'; did you mean '%s'?", argv[0], commands[i].name);
    return usage_error(&usage, "unknown command '%s'", argv[0]);
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[0], "help") == 0 && argc > 1)
        return run_command(2, (char *[]){ argv[1], "--help", NULL });
    if (strcmp(argv[0], "help") == 0 || strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
        print_help(stdout);
    else if (strcmp(argv[0], "--version") == 0)
        puts("cellblock " CELLBLOCK_VERSION);
    else
        return run_command(argc, argv);
    return EXIT_SUCCESS;
}

/* A closed standard descriptor would be taken by the next file or socket, which would then receive our output. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    fd_close(&fd);
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    /* By default each thread gets a heap, and each heap keeps the most that it ever needed. */
    mallopt(M_ARENA_MAX, 2);
    int code = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 && errno != EPIPE) {
        perror("cellblock: write to stdout");
        return EXIT_OUR_FAULT;
    }
    return code;
}
