#include "broker/cli/operate/exec.h"

#include "base/json.h"
#include "base/utf8.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/subcommand.h"
#include "broker/cli/run/run_input.h"
#include "broker/cli/run/run_output.h"

#include <signal.h>
#include <string.h>

struct shown {
    bool reader_gone, missed_output;
};

static void on_event(void *arg, const json_t *event)
{
    struct shown *shown = arg;
    shown->missed_output |= strcmp(json_get_text(event, "type"), "skipped") == 0;
    shown->reader_gone = shown->reader_gone || !output_show_event(event);
    if (shown->reader_gone)
        raise(SIGPIPE);
}

/* One word is a line for the shell. Several are a program and its arguments, which the shell must not look into. */
static void write_command(struct buffer *command, char *const *words)
{
    if (!words[1]) {
        buffer_append_text(command, words[0]);
        return;
    }
    for (; *words; words++) {
        buffer_append_text(command, command->size ? " '" : "'");
        for (const char *at = *words; *at; at++)
            *at == '\'' ? buffer_append_text(command, "'\\''") : buffer_append(command, at, 1);
        buffer_append_text(command, "'");
    }
}

static int status_of(const json_t *reply)
{
    const char *name = json_get_text(reply, "signal");
    if (json_get_bool(reply, "timed_out"))
        return EXIT_TIMED_OUT;
    for (int number = 1; name && number < SIGRTMIN; number++) {
        if (sigabbrev_np(number) && strncmp(name, "SIG", 3) == 0 && strcmp(name + 3, sigabbrev_np(number)) == 0)
            return 128 + number;
    }
    return (int)json_get_integer(reply, "exit_code", EXIT_CODE_FAILED);
}

int exec_run(int argc, char **argv)
{
    struct broker_flags server = { 0 };
    const char *cwd = NULL;
    double timeout_s = 0;
    bool takes_stdin = false;
    const struct flag flags[] = {
        { "timeout", 't', "SECONDS", "default 50", .number = &timeout_s },
        { "cwd", 0, "DIR", "the folder to run it in", .text = &cwd },
        { "stdin", 'i', NULL, "read stdin to its end first, and pass it on", .on = &takes_stdin },
        STATE_DIR_FLAG(server),
        { 0 },
    };
    const struct usage usage = { "sandboxes exec",
                                 "ID [--] COMMAND...",
                                 "Runs a command in a sandbox, and exits with its status. One word is a line for\n"
                                 "bash; several are a program and its arguments.",
                                 flags,
                                 .min_operands = 2,
                                 .max_operands = SIZE_MAX };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    auto_buffer struct buffer command = { 0 };
    write_command(&command, operands.items + 1);
    if (utf8_valid_prefix(buffer_text(&command), command.size) < command.size)
        return usage_error(&usage, "the command is not UTF-8");
    struct error err;
    json_t *piped = NULL;
    if (takes_stdin && input_read_stdin(&piped, &err) < 0)
        return report_error(&err);
    json_auto_t *args = json_pack("{so so so so* so*}", "sandbox_id", json_text(operands.items[0]), "command",
                                  json_text(buffer_text(&command)), "cwd", json_text(cwd), "stdin", piped, "timeout_s",
                                  timeout_s > 0 ? json_real(timeout_s) : NULL);
    struct shown shown = { 0 };
    const struct client_call call = { .operation = "exec_command", .args = args, .event = on_event, .arg = &shown };
    auto_client struct client *client = client_new(CLIENT_SERVER, &server, &err);
    json_auto_t *reply = client ? client_perform(client, &call, &err) : NULL;
    if (!reply)
        return report_error(&err);
    output_show_ending(reply);
    code = status_of(reply);
    return code == EXIT_SUCCESS && (shown.missed_output || shown.reader_gone) ? EXIT_OUR_FAULT : code;
}
