#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/flags.h"
#include "broker/cli/print.h"
#include "broker/cli/run/case_files.h"
#include "broker/cli/run/local_files.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { EXIT_SIGNAL_BASE = 128 };

struct job_flags {
    const char *language, *code, *input, *profile, *cases;
    struct strings files, env, compile_args;
    double timeout_s, cpu_s, memory_mb, stack_mb;
    bool json;
};

static int add_program(json_t *args, const struct job_flags *flags, const struct strings *operands, struct error *err)
{
    json_t *files = local_files_read(flags->code ? NULL : operands->items[0], &flags->files, err);
    if (!files)
        return -1;
    json_t *program_args = json_array();
    json_object_set_new(args, "files", files);
    json_object_set_new(args, "args", program_args);
    if (flags->code)
        json_object_set_new(args, "code", json_text(flags->code));
    for (size_t i = flags->code ? 0 : 1; i < operands->count; i++)
        json_array_append_new(program_args, json_text(operands->items[i]));
    return 0;
}

static int add_stdin(json_t *args, const char *path, struct error *err)
{
    if (!path && isatty(STDIN_FILENO))
        return 0;
    auto_buffer struct buffer input = { 0 };
    if (local_input_read(path ? path : "-", &input, err) < 0)
        return error_wrap(err, "stdin");
    if (utf8_valid_prefix(buffer_text(&input), input.size) < input.size)
        return error_set(err, ERR_INVALID, "stdin is not UTF-8 text: pass such data with --file");
    json_object_set_new(args, "stdin", json_bytes(buffer_text(&input), input.size));
    return 0;
}

static int add_env(json_t *args, const struct strings *settings, struct error *err)
{
    json_t *env = json_object();
    json_object_set_new(args, "env", env);
    for (size_t i = 0; i < settings->count; i++) {
        const char *setting = settings->items[i], *equals = strchr(setting, '=');
        if (!equals || json_object_setn_new(env, setting, (size_t)(equals - setting), json_text(equals + 1)) < 0)
            return error_set(err, ERR_INVALID, "--env takes NAME=VALUE, not %s", setting);
    }
    return 0;
}

static int add_input(json_t *args, const struct job_flags *flags, struct strings *case_names, struct error *err)
{
    if (!flags->cases)
        return add_stdin(args, flags->input, err);
    if (flags->input)
        return error_set(err, ERR_INVALID, "give --cases or --stdin, not both");
    return json_object_set_new(args, "cases", case_files_read(flags->cases, case_names, err));
}

static json_t *whole_mb(double megabytes)
{
    return json_integer((json_int_t)fmin(ceil(megabytes), INT32_MAX));
}

static json_t *make_args(const struct job_flags *flags, const struct strings *operands, struct strings *case_names,
                         struct error *err)
{
    json_t *limits = json_object();
    json_auto_t *args = json_pack("{s:o,s:o,s:o}", "language", json_text(flags->language), "profile",
                                  json_text(flags->profile), "limits", limits);
    if (flags->timeout_s > 0)
        json_object_set_new(args, "timeout_s", json_real(flags->timeout_s));
    if (flags->cpu_s > 0)
        json_object_set_new(limits, "cpu_s", json_real(flags->cpu_s));
    if (flags->memory_mb > 0)
        json_object_set_new(limits, "memory_mb", whole_mb(flags->memory_mb));
    if (flags->stack_mb > 0)
        json_object_set_new(limits, "stack_mb", whole_mb(flags->stack_mb));
    json_auto_t *compile_args = json_array();
    for (size_t i = 0; i < flags->compile_args.count; i++)
        json_array_append_new(compile_args, json_text(flags->compile_args.items[i]));
    if (flags->compile_args.count > 0)
        json_object_set(args, "compile_args", compile_args);
    if (add_program(args, flags, operands, err) < 0 || add_env(args, &flags->env, err) < 0 ||
        add_input(args, flags, case_names, err) < 0)
        return NULL;
    return take_ptr(&args);
}

static void print_text(int fd, const json_t *text)
{
    auto_buffer struct buffer safe = { 0 };
    if (isatty(fd))
        terminal_final_text(&safe, json_string_value(text), json_string_length(text));
    else
        buffer_append(&safe, json_string_value(text), json_string_length(text));
    if (fd_write_all(fd, safe.data, safe.size) < 0 && errno == EPIPE)
        raise(SIGTERM);
}

static void print_event(void *arg, const json_t *event)
{
    (void)arg;
    const char *type = json_get_text(event, "type");
    if (json_get_text(event, "text") && type)
        print_text(strcmp(type, "stdout") == 0 ? STDOUT_FILENO : STDERR_FILENO, json_object_get(event, "text"));
}

static bool failed_to_compile(const json_t *reply)
{
    const json_t *compile = json_object_get(reply, "compile");
    return json_is_object(compile) && json_get_integer(compile, "exit_code", -1) != 0;
}

static void explain_end(const json_t *reply)
{
    const json_t *compile = json_object_get(reply, "compile");
    bool never_ran = failed_to_compile(reply);
    const json_t *stage = never_ran ? compile : reply;
    const char *subject = never_ran ? "the compiler" : "the program";
    if (never_ran) {
        print_text(STDERR_FILENO, json_object_get(compile, "stdout"));
        print_text(STDERR_FILENO, json_object_get(compile, "stderr"));
    }
    if (json_get_text(stage, "limit"))
        print_note("%s hit its %s limit", subject, json_get_text(stage, "limit"));
    else if (json_get_text(stage, "signal"))
        print_note("%s was ended by %s", subject, json_get_text(stage, "signal"));
    else if (never_ran)
        print_note("the program did not compile");
}

static void print_verdicts(const json_t *reply, const struct strings *names)
{
    static const struct column columns[] = {
        { "CASE", "name" }, { "VERDICT", "verdict" }, { "CPU_MS", "cpu_ms" }, { "MEMORY_MB", "memory_mb" }, { 0 },
    };
    json_t *cases = json_object_get(reply, "cases");
    for (size_t i = 0; i < names->count; i++)
        json_object_set_new(json_array_get(cases, i), "name", json_text(names->items[i]));
    print_table(columns, cases);
    fflush(stdout);
    print_text(STDERR_FILENO, json_object_get(reply, "stderr"));
    print_note("%lld of %zu cases were accepted", (long long)json_get_integer(reply, "passed", 0), names->count);
}

static int perform(const struct broker_flags *broker_flags, json_t *args, const struct strings *case_names,
                   bool as_json)
{
    struct error err;
    auto_client struct client *client = client_new(CLIENT_ANY, broker_flags, &err);
    if (!client)
        return report_error(&err);
    client_catch_signals(client);
    struct client_call call = { .operation = "run_job", .args = args, .event = as_json ? NULL : print_event };
    json_auto_t *reply = client_perform(client, &call, &err);
    if (!reply)
        return client_caught_signal(client) ? EXIT_SIGNAL_BASE + client_caught_signal(client) : report_error(&err);
    if (as_json)
        print_json(reply);
    else if (case_names->count == 0 || failed_to_compile(reply))
        explain_end(reply);
    else
        print_verdicts(reply, case_names);
    if (case_names->count > 0)
        return json_get_integer(reply, "passed", 0) == (int64_t)case_names->count ? 0 : EXIT_CODE_FAILED;
    return json_get_bool(reply, "timed_out") ? EXIT_TIMED_OUT
                                             : (int)json_get_integer(reply, "exit_code", EXIT_CODE_FAILED);
}

static int run_parsed(const struct usage *usage, const struct job_flags *flags, const struct broker_flags *broker_flags,
                      const struct strings *operands)
{
    if (!flags->code && operands->count == 0)
        return usage_error(usage, "name a FILE, or give -c CODE");
    struct error err;
    auto_strings struct strings case_names = { 0 };
    json_auto_t *args = make_args(flags, operands, &case_names, &err);
    return args ? perform(broker_flags, args, &case_names, flags->json) : report_error(&err);
}

int cli_job(int argc, char **argv)
{
    struct job_flags job = { 0 };
    auto_broker_flags struct broker_flags broker = { 0 };
    const struct flag flags[] = {
        { "language", 'l', "NAME", "the language (default: by FILE's extension)", .text = &job.language },
        { "code", 'c', "CODE", "the program, in place of FILE", .text = &job.code },
        { "file", 'f', "PATH", "another source or data file (repeatable)", .list = &job.files },
        { "stdin", 0, "PATH", "the program's input (default: ours, unless a terminal)", .text = &job.input },
        { "cases", 0, "DIR", "judge it on each NAME.in, by NAME.out or NAME.ans", .text = &job.cases },
        { "compile-arg", 0, "FLAG", "another flag for the compiler (repeatable)", .list = &job.compile_args },
        { "env", 'e', "NAME=VALUE", "set an environment variable (repeatable)", .list = &job.env },
        { "timeout", 't', "SECONDS", "limit on wall time (default 50)", .number = &job.timeout_s },
        { "cpu-time", 0, "SECONDS", "limit on CPU time", .number = &job.cpu_s },
        { "memory", 0, "MIB", "limit on memory", .number = &job.memory_mb },
        { "stack", 0, "MIB", "limit on the stack", .number = &job.stack_mb },
        { "profile", 0, "NAME", "use this profile's limits and mounts", .text = &job.profile },
        { "json", 0, NULL, "print the reply as JSON", .on = &job.json },
        BROKER_FLAGS(broker),
        { 0 },
    };
    const struct usage usage = {
        .command = "job",
        .operands = "FILE [ARG...]",
        .description = "Compiles and runs one program, in any installed language, in a sandbox that is\n"
                       "then discarded. Put -- before arguments that start with a dash. Exits with the\n"
                       "program's code; 1 if it did not compile or was killed; 124 on a time limit.\n"
                       "With --cases, it exits with 0 if all are accepted, and else with 1.",
        .flags = flags,
        .max_operands = SIZE_MAX,
    };
    auto_strings struct strings operands = { 0 };
    int status = flags_parse(&usage, argc, argv, &operands);
    if (status == FLAGS_PARSED)
        status = run_parsed(&usage, &job, &broker, &operands);
    strings_free(&job.files);
    strings_free(&job.env);
    strings_free(&job.compile_args);
    return status;
}
