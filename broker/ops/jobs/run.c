#include "broker/jobs/jobs.h"

#include "base/json.h"
#include "broker/broker.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/jobs/background.h"
#include "broker/ops/jobs/shapes.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

#include <math.h>

enum {
    MAX_CODE_BYTES = 1 << 20,
    MAX_FILES = 256,
    MAX_CASES = 1000,
    MAX_ARGS = 256,
    MAX_ARG_BYTES = 32 << 10,
    MAX_ARGS_BYTES = 512 << 10
};

static void job_text(void *arg, const char *stream, const char *text, size_t size)
{
    if (call_has_listener(arg))
        call_emit_text(arg, stream, text, size);
}

static void job_used(void *arg, int64_t cpu_ms, double memory_mb)
{
    struct call *call = arg;
    call->cpu_ms += cpu_ms;
    call->memory_bytes = (int64_t)fmax((double)call->memory_bytes, memory_mb * 1024 * 1024);
}

static void job_judged(void *arg, size_t index, const json_t *result)
{
    if (call_has_listener(arg))
        call_emit(arg, json_pack("{ss sI sO}", "type", "case", "index", (json_int_t)index, "verdict",
                                 json_object_get(result, "verdict")));
}

static void job_done(void *arg, json_t *reply, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    json_object_set_new(reply, "run_id", json_string(call->run_id));
    call_reply(call, reply);
}

static void cancel_job(struct call *call)
{
    ticket_cancel(call->state);
}

static const char *waits_for(const struct call *call)
{
    return ticket_is_waiting(call->state) ? "job_queue" : NULL;
}

static void run_job(struct call *call)
{
    static const struct job_listener listener = { job_text, job_used, job_judged, job_done };
    static const struct call_hooks hooks = { .cancel = cancel_job, .waits_for = waits_for };
    struct error err;
    call->state = jobs_submit(call->broker->jobs, call->principal, call->args, &listener, call, &err);
    if (!call->state) {
        call_fail(call, &err);
        return;
    }
    call->hooks = &hooks;
    call->cpu_ms = call->memory_bytes = 0;
    if (json_get_bool(call->args, "background")) {
        if (!call_is_in_background(call))
            job_go_background(call);
        return;
    }
    /* A job may wait and compile for minutes before it prints, and a silent connection would be dropped. */
    if (call_has_listener(call))
        call_emit(call, json_pack("{ss}", "type", "keepalive"));
}

static int open_job(struct call *call, struct error *err)
{
    (void)err;
    job_go_background(call);
    return 0;
}

static int check_args_size(const json_t *args, struct error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < json_array_size(args); i++)
        total += json_string_length(json_array_get(args, i));
    return total <= MAX_ARGS_BYTES ? 0 : error_set(err, ERR_TOO_LARGE, "at most %d bytes in all", MAX_ARGS_BYTES);
}

// clang-format off
#define TIMEOUT_FIELD { .name = "timeout_s", .type = FIELD_NUMBER, .min = 0.001, .help = "Wall time; default 50." }
#define CPU_TIME_FIELD { .name = "cpu_s", .type = FIELD_NUMBER, .min = 0.001, .max = 86400, .help = "CPU time." }
#define MEMORY_FIELD { .name = "memory_mb", .type = FIELD_INTEGER, .min = 8, .max = 1 << 30 }
#define ARGUMENTS .type = FIELD_ARRAY, .item = &arg_field, .max = MAX_ARGS, .check = check_args_size

static const char *const encodings[] = { "utf8", "base64", "hex", NULL };
static const struct field file_fields[] = {
    { .name = "name", .type = FIELD_STRING, .max = 1024, .help = "A relative path." },
    { .name = "content", .type = FIELD_TEXT, .required = true },
    { .name = "encoding", .type = FIELD_STRING, .choices = encodings },
    { 0 },
};
static const struct field file_field = { .type = FIELD_OBJECT, .fields = file_fields };
static const struct field arg_field = { .type = FIELD_STRING, .max = MAX_ARG_BYTES };

static const struct field run_limit_fields[] = {
    CPU_TIME_FIELD,
    MEMORY_FIELD,
    { .name = "cpus", .type = FIELD_NUMBER, .min = 0.01, .max = 4096 },
    { .name = "processes", .type = FIELD_INTEGER, .min = 2, .max = 1 << 22 },
    { .name = "disk_mb", .type = FIELD_INTEGER, .min = 1, .max = 1 << 30 },
    { .name = "stack_mb", .type = FIELD_INTEGER, .min = 1, .max = 1 << 16 },
    { 0 },
};
static const struct field stage_limit_fields[] = { CPU_TIME_FIELD, MEMORY_FIELD, { 0 } };
static const struct field compile_fields[] = {
    TIMEOUT_FIELD,
    { .name = "limits", .type = FIELD_OBJECT, .fields = stage_limit_fields },
    { .name = "cache", .type = FIELD_BOOLEAN, .internal = true, .help = "False compiles afresh, and keeps nothing." },
    { 0 },
};

static const struct field case_fields[] = {
    STDIN_FIELD,
    { .name = "args", ARGUMENTS },
    { .name = "expected_stdout", .type = FIELD_TEXT, .help = "Space at the end of a line or of the whole is ignored." },
    { .name = "timeout_s", .type = FIELD_NUMBER, .min = 0.001, .internal = true },
    { .name = "limits", .type = FIELD_OBJECT, .fields = stage_limit_fields, .internal = true },
    { 0 },
};
static const struct field case_field = { .type = FIELD_OBJECT, .fields = case_fields };
static const struct field path_field = { .type = FIELD_STRING, .min = 1, .max = 1024 };

static const struct field job_fields[] = {
    { .name = "language", .type = FIELD_STRING, .max = 64,
      .help = "Such as c, cpp, go, rust, java or ruby. By default, that of the first file's extension." },
    { .name = "code", .type = FIELD_TEXT, .max = MAX_CODE_BYTES, .help = "The whole program." },
    { .name = "files", .type = FIELD_ARRAY, .item = &file_field, .max = MAX_FILES,
      .help = "Sources and data. Without `code`, the first is the program." },
    { .name = "args", ARGUMENTS },
    { .name = "args_optional", .type = FIELD_BOOLEAN, .internal = true,
      .help = "Drop `args` where the language takes none, in place of refusing them." },
    { .name = "overflow_kills", .type = FIELD_BOOLEAN, .internal = true,
      .help = "End a stage that writes more than is kept, with the stream's name as its `limit`." },
    STDIN_FIELD,
    ENV_FIELD,
    TIMEOUT_FIELD,
    { .name = "limits", .type = FIELD_OBJECT, .fields = run_limit_fields },
    { .name = "compile", .type = FIELD_OBJECT, .fields = compile_fields, .help = "The compile stage's own limits." },
    { .name = "compile_args", ARGUMENTS, .help = "More flags for the compiler." },
    { .name = "cases", .type = FIELD_ARRAY, .item = &case_field, .min = 1, .max = MAX_CASES,
      .help = "Compile once, then run and judge each of these in a fresh sandbox." },
    { .name = "stop_on_failure", .type = FIELD_BOOLEAN, .internal = true,
      .help = "Leave out the cases after the first that is not accepted." },
    { .name = "fetch_files", .type = FIELD_ARRAY, .item = &path_field, .max = MAX_FILES,
      .help = "Files to return once the program has ended." },
    { .name = "background", .type = FIELD_BOOLEAN, .internal = true, .help = "Return a job_id at once, for get_job." },
    { .name = "profile", .type = FIELD_STRING, .max = 64, .internal = true },
    { 0 },
};
// clang-format on

const struct operation job_operations[] = {
    { .name = "run_job",
      .method = "POST",
      .route = "/v1/jobs",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_STREAMS | OP_RUNS_CODE,
      .summary = "Compile and run one program in a sandbox that is then discarded",
      .tool_group = TOOL_JOBS,
      .tool_help = "Compile (if need be) and run one whole program in any installed language, in a fresh sandbox with "
                   "no network. Nothing persists, and it cannot see the files of run_code: pass them in `files`.",
      .fields = job_fields,
      .reply = &job_shape,
      .accepted = &job_summary_shape,
      .events = SHAPES(&text_event, &job_case_event),
      .open_task = open_job,
      .run = run_job },
    { 0 },
};
