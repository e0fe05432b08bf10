/* processes.c: starting, following, feeding and signalling a sandbox's processes. */
#include "broker/sandboxes/processes.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

#include <signal.h>
#include <string.h>

static const char *const signal_names[] = { "SIGKILL", "SIGTERM", "SIGINT",  "SIGHUP",  "SIGQUIT",
                                            "SIGUSR1", "SIGUSR2", "SIGSTOP", "SIGCONT", NULL };
static const int signal_numbers[] = { SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGSTOP, SIGCONT };

/* A call that follows a process. */
struct reader {
    struct process_follower follower;
    struct call *call;
    bool left;
};

static struct reader *reader_of(struct process_follower *follower)
{
    return container_of(follower, struct reader, follower);
}

static void on_started(struct process_follower *follower, int pid)
{
    struct reader *self = reader_of(follower);
    if (call_has_listener(self->call))
        call_emit(self->call, json_pack("{ss si}", "type", "started", "pid", pid));
    else if (!self->left && self->call->operation->flags & OP_RUNS_CODE)
        call_go_background(self->call, json_pack("{si}", "pid", pid));
}

static void on_output(struct process_follower *follower, const char *stream, const char *data, size_t size)
{
    struct call *call = reader_of(follower)->call;
    if (!call_has_listener(call))
        return;
    auto_buffer struct buffer encoded = { 0 };
    base64_encode(&encoded, data, size);
    call_emit(call, json_pack("{ss ss ss}", "type", "output", "stream", stream, "base64", buffer_text(&encoded)));
    follower_set_paused(follower, call->paused && !reader_of(follower)->left);
}

static void on_ended(struct process_follower *follower, json_t *reply, const struct error *err)
{
    auto_free struct reader *self = reader_of(follower);
    if (err)
        call_fail(self->call, err);
    else
        call_reply(self->call,
                   follower->events->output || self->call->operation->flags & OP_RUNS_CODE ? json_copy(reply) : NULL);
}

static const struct follower_events reading = { .started = on_started, .output = on_output, .ended = on_ended };
static const struct follower_events awaiting = { .started = on_started, .ended = on_ended };

static void on_resume(struct call *call)
{
    follower_set_paused(&((struct reader *)call->state)->follower, false);
}

static void on_cancel(struct call *call)
{
    struct reader *self = call->state;
    self->left = true;
    on_resume(call);
    /* The call that started it follows on without its caller, since its end is what the audit log records. */
    if (call->operation->flags & OP_RUNS_CODE)
        return;
    list_remove(&self->follower.link);
    free(self);
    call_refuse(call, ERR_CONFLICT, "the reader left");
}

static struct process_follower *follow(struct call *call, struct sandbox_process *process,
                                       const struct follower_events *events)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    struct reader *self = xnew(struct reader);
    self->call = call;
    call->state = self;
    call->hooks = &hooks;
    follower_begin(&self->follower, process, events);
    return &self->follower;
}

static void run_start(struct call *call)
{
    struct error err;
    struct sandbox_process *process = processes_start(call->sandbox, call->args, &err);
    if (process)
        follow(call, process, &reading);
    else
        call_fail(call, &err);
}

/* On NULL the call has been refused. */
static struct sandbox_process *process_of(struct call *call)
{
    struct error err;
    struct sandbox_process *process = processes_find(call->sandbox, json_get_integer(call->args, "pid", 0), &err);
    if (!process)
        call_fail(call, &err);
    return process;
}

static void run_list(struct call *call)
{
    call_reply(call, json_pack("{so sn}", "processes", processes_describe(call->sandbox), "next_cursor"));
}

static void run_follow(struct call *call)
{
    struct sandbox_process *process = process_of(call);
    if (process)
        on_started(follow(call, process, &reading), process->pid);
}

static void run_signal(struct call *call)
{
    struct sandbox_process *process = process_of(call);
    if (!process)
        return;
    int number = SIGKILL;
    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++)
        if (strcmp(signal_names[i], json_get_text(call->args, "signal")) == 0)
            number = signal_numbers[i];
    command_signal(process->command, number);
    if (number == SIGKILL)
        follow(call, process, &awaiting);
    else
        call_reply(call, NULL);
}

static int write_input(struct command *command, const json_t *args, struct error *err)
{
    const json_t *text = json_object_get(args, "text");
    const char *encoded = json_get_text(args, "base64");
    auto_buffer struct buffer input = { 0 };
    if (text && encoded)
        return error_set(err, ERR_INVALID, "give text or base64, not both");
    if (text)
        buffer_append(&input, json_string_value(text), json_string_length(text));
    if (encoded && base64_decode(&input, encoded, strlen(encoded)) < 0)
        return error_set(err, ERR_INVALID, "base64: it is not valid base64");
    if ((text || encoded) && command_write(command, buffer_text(&input), input.size, err) < 0)
        return -1;
    if (json_get_bool(args, "close"))
        command_close_input(command);
    return 0;
}

static void run_write(struct call *call)
{
    struct error err;
    struct sandbox_process *process = process_of(call);
    if (!process)
        return;
    if (write_input(process->command, call->args, &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, NULL);
}

static void run_resize(struct call *call)
{
    struct error err;
    struct sandbox_process *process = process_of(call);
    if (!process)
        return;
    if (command_resize(process->command, (unsigned short)json_get_integer(call->args, "columns", 0),
                       (unsigned short)json_get_integer(call->args, "rows", 0), &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, NULL);
}

#define PID_FIELD                                                                                                      \
    {                                                                                                                  \
        .name = "pid", .type = FIELD_INTEGER, .required = true, .min = 1                                               \
    }
#define TERMINAL_SIZE_FIELD(field_name)                                                                                \
    {                                                                                                                  \
        .name = (field_name), .type = FIELD_INTEGER, .required = true, .min = 1, .max = 65535                          \
    }

/* Linux takes no longer argument. */
static const struct field word_field = { .type = FIELD_STRING, .max = (128 << 10) - 1 };
static const struct field terminal_fields[] = { TERMINAL_SIZE_FIELD("columns"), TERMINAL_SIZE_FIELD("rows"), { 0 } };

static const struct field start_fields[] = {
    SANDBOX_ID_FIELD,
    { .name = "argv", .type = FIELD_ARRAY, .required = true, .min = 1, .max = 4096, .item = &word_field },
    ENV_FIELD,
    { .name = "cwd", .type = FIELD_STRING, .min = 1, .max = 4000 },
    { .name = "keep_stdin_open", .type = FIELD_BOOLEAN, .help = "Otherwise its stdin is empty." },
    { .name = "terminal", .type = FIELD_OBJECT, .fields = terminal_fields, .help = "Runs it on a pseudo-terminal." },
    { .name = "timeout_s", .type = FIELD_NUMBER, .min = 0.001, .max = 2592000, .help = "Then it is killed." },
    { .name = "tag", .type = FIELD_STRING, .max = 256 },
    { 0 },
};

static const struct field list_fields[] = { SANDBOX_ID_FIELD, { 0 } };
static const struct field follow_fields[] = { SANDBOX_ID_FIELD, PID_FIELD, { 0 } };

static const struct field signal_fields[] = {
    SANDBOX_ID_FIELD,
    PID_FIELD,
    { .name = "signal", .type = FIELD_STRING, .choices = signal_names, .fallback = "\"SIGKILL\"" },
    { 0 },
};

static const struct field write_fields[] = {
    SANDBOX_ID_FIELD,
    PID_FIELD,
    { .name = "text", .type = FIELD_TEXT },
    { .name = "base64", .type = FIELD_STRING },
    { .name = "close", .type = FIELD_BOOLEAN, .help = "Closes its stdin afterwards." },
    { 0 },
};

static const struct field resize_fields[] = {
    SANDBOX_ID_FIELD, PID_FIELD, TERMINAL_SIZE_FIELD("columns"), TERMINAL_SIZE_FIELD("rows"), { 0 },
};

#define IN_SANDBOX .audience = AUDIENCE_ANY_KEY, .target = TARGET_SANDBOX

const struct operation process_operations[] = {
    {
        .name = "start_process",
        .governed_by = "exec_command",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/processes",
        IN_SANDBOX,
        .flags = OP_RUNS_CODE | OP_STREAMS,
        .summary =
            "Start an interactive program that outlives the request. Answers 202 {pid}, or follows it as NDJSON.",
        .fields = start_fields,
        .reply = &process_exit_shape,
        .accepted = &process_started_shape,
        .events = SHAPES(&process_started_event, &process_output_event),
        .run = run_start,
    },
    {
        .name = "list_processes",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/processes",
        IN_SANDBOX,
        .flags = OP_READ_ONLY,
        .summary = "List the started processes that still run.",
        .fields = list_fields,
        .reply = PAGE_OF("processes", &process_shape),
        .run = run_list,
    },
    {
        .name = "follow_process",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/processes/{pid}",
        IN_SANDBOX,
        .flags = OP_READ_ONLY | OP_STREAMS,
        .summary = "Wait for a process to exit. NDJSON gives {type: output, stream, base64} meanwhile.",
        .fields = follow_fields,
        .reply = &process_exit_shape,
        .events = SHAPES(&process_started_event, &process_output_event),
        .run = run_follow,
    },
    {
        .name = "write_process",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/processes/{pid}/input",
        .governed_by = "exec_command",
        .status = 204,
        IN_SANDBOX,
        .flags = OP_FEEDS_CODE,
        .summary = "Send input to a process's stdin or terminal.",
        .fields = write_fields,
        .run = run_write,
    },
    {
        .name = "resize_process",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/processes/{pid}/resize",
        .status = 204,
        IN_SANDBOX,
        .flags = OP_IDEMPOTENT,
        .summary = "Resize a process's terminal.",
        .fields = resize_fields,
        .run = run_resize,
    },
    {
        .name = "signal_process",
        .method = "POST",
        .route = "/v1/sandboxes/{sandbox_id}/processes/{pid}/signal",
        .status = 204,
        IN_SANDBOX,
        .flags = OP_DESTRUCTIVE,
        .summary = "Signal a process's group. SIGKILL reaches all its descendants, and answers once it has exited.",
        .fields = signal_fields,
        .run = run_signal,
    },
    { 0 },
};
