/* exec.c: a shell command, or a program's text, in a fresh process. */
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/languages/languages.h"
#include "broker/ops/execution.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/command.h"
#include "broker/sandboxes/sandbox.h"
#include "broker/sandboxes/tasks.h"

#include <inttypes.h>
#include <signal.h>

/* Linux takes at most 128 KiB in one argument. */
#define MAX_ARGUMENT_BYTES (120 << 10)

struct exec {
    struct execution execution;
    struct command *command;
    struct task *task; /* If it runs in the background with its stdin open. */
    struct sandbox_observer observer;
};

static void on_started(void *arg, int pid)
{
    call_emit(((struct execution *)arg)->call, json_pack("{ss si}", "type", "started", "pid", pid));
}

static void on_text(void *arg, enum output_stream stream, const char *text, size_t size)
{
    struct exec *self = arg;
    call_emit_text(self->execution.call, output_stream_name(stream), text, size);
    if (self->execution.call->paused)
        command_set_paused(self->command, true);
}

static void on_resume(struct call *call)
{
    command_set_paused(((struct exec *)call->state)->command, false);
}

static struct notices explain(const struct sandbox *sandbox, const struct command_result *result)
{
    struct error ending;
    struct notices notices = { 0 };
    if (sandbox_check_alive(sandbox, &ending) < 0)
        notices_add(&notices, NOTICE_COMMAND_KILLED, "The command was killed, as %s.", ending.message);
    if (result->out_of_memory)
        notices_add(&notices, NOTICE_PROCESS_OUT_OF_MEMORY,
                    "A process was killed at the sandbox's memory limit of %" PRId64 " MB.",
                    sandbox->record.limits.memory_mb);
    return notices;
}

static void on_done(void *arg, const struct command_result *result, const struct error *err)
{
    struct exec *self = arg;
    json_t *reply = err ? NULL : command_reply(self->command);
    auto_notices struct notices notices = err ? (struct notices){ 0 } : explain(self->execution.call->sandbox, result);
    list_remove(&self->observer.link);
    if (self->task)
        self->task->command = NULL;
    command_destroy(&self->command);
    if (!err) {
        execution_reply(&self->execution, reply, &notices);
        return;
    }
    /* A 404 would say that the sandbox is missing. */
    struct error refusal = *err;
    refusal.kind = err->kind == ERR_NOT_FOUND ? ERR_INVALID : err->kind;
    execution_fail(&self->execution, &refusal);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    if (sandbox->state == SANDBOX_ENDED)
        command_abandon(container_of(observer, struct exec, observer)->command);
}

static void on_cancel(struct call *call)
{
    command_signal(((struct exec *)call->state)->command, SIGKILL);
}

static int choose_program(const struct call *call, struct strings *argv, struct command_spec *spec, struct error *err)
{
    const json_t *command = json_object_get(call->args, "command"), *code = json_object_get(call->args, "code");
    const char *language = json_get_text(call->args, "language");
    if (command ? code || language : !code || !language)
        return error_set(err, ERR_INVALID, "give either command, or language and code");
    const json_t *given = command ? command : code;
    size_t mark = utf8_bom_size(json_string_value(given), json_string_length(given));
    const char *text = json_string_value(given) + mark;
    size_t size = json_string_length(given) - mark;
    if (command && size <= MAX_ARGUMENT_BYTES) {
        const char *const words[] = { "bash", "-c", "--", text };
        for (size_t i = 0; i < COUNT_OF(words); i++)
            strings_add(argv, words[i]);
        return 0;
    }
    spec->script = text;
    spec->script_size = size;
    return languages_inline_command(call->broker->languages, call->sandbox->profile->runtime,
                                    command ? "bash" : language, argv, err);
}

static int start(struct exec *self, struct error *err)
{
    static const struct command_listener listener = { .started = on_started, .text = on_text, .done = on_done };
    struct call *call = self->execution.call;
    struct sandbox *sandbox = call->sandbox;
    const json_t *input = json_object_get(call->args, "stdin");
    uint64_t deadline_ms = execution_deadline_ms(&self->execution), now_ms = clock_monotonic_ms();
    struct command_spec spec = { .cwd = json_get_text(call->args, "cwd"),
                                 .input = json_string_value(input),
                                 .input_size = json_string_length(input),
                                 .keep_input_open = json_get_bool(call->args, "keep_stdin_open"),
                                 .timeout_ms = deadline_ms > now_ms ? deadline_ms - now_ms : deadline_ms > 0,
                                 .output_limit = broker_stream_limit(call->broker) };
    auto_strings struct strings argv = { 0 };
    if (spec.keep_input_open && !json_get_bool(call->args, "background"))
        return error_set(err, ERR_INVALID, "keep_stdin_open: it needs background, since only a task can be written to");
    if (choose_program(call, &argv, &spec, err) < 0)
        return -1;
    spec.argv = argv.items;
    execution_begin(&self->execution);
    self->command = sandbox_start_command(sandbox, &spec, json_object_get(call->args, "env"), &listener, self, err);
    return self->command ? 0 : -1;
}

static void exec_command(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    struct error err;
    struct exec *self = xnew(struct exec);
    if (execution_init(&self->execution, call, &err) < 0 || start(self, &err) < 0) {
        execution_fail(&self->execution, &err);
        return;
    }
    call->hooks = &hooks;
    self->observer.changed = on_sandbox_changed;
    sandbox_observe(call->sandbox, &self->observer);
    execution_launched(&self->execution);
    if (json_get_bool(call->args, "keep_stdin_open") && (self->task = tasks_find(call->sandbox, call->run_id)))
        self->task->command = self->command;
}

static const struct field exec_fields[] = {
    { "command", FIELD_STRING, .help = "For bash -c." },
    { "language", FIELD_STRING, .min = 1, .max = 64, .help = "With code, in place of command: python, node, bash" },
    { "code", FIELD_TEXT, .required = false },
    SANDBOX_ID_FIELD,
    ENV_FIELD,
    STDIN_FIELD,
    { "cwd", FIELD_STRING, .min = 1, .max = 4096 },
    TIMEOUT_FIELD,
    BACKGROUND_FIELD,
    { "keep_stdin_open", FIELD_BOOLEAN, .help = "With background: so that write_task can send it input." },
    HIDE_IGNORED_FIELD,
    { 0 },
};

const struct operation exec_operations[] = {
    { .name = "exec_command",
      .method = "POST",
      .route = "/v1/sandboxes/{sandbox_id}/exec",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_RUNS_CODE | OP_STREAMS | OP_DESTRUCTIVE,
      .summary = "Run a shell command, or code in a fresh process",
      .tool_group = TOOL_DEFAULT,
      .tool_help = "Run a shell command in run_code's sandbox. Files persist; variables and the current folder do not. "
                   "A timeout kills it with its children: for long work, set background and poll get_task.",
      .fields = exec_fields,
      .reply = &command_shape,
      .accepted = &task_started_shape,
      .events = SHAPES(&text_event),
      .open_task = execution_open_task,
      .run = exec_command },
    { 0 },
};
