#include "broker/doors/sandbox_fusion/translate.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/schema.h"

#include <signal.h>
#include <string.h>

/* Tests in Java are written with `assert`, which does nothing without this. Java says on stderr that it was given. */
#define JAVA_ASSERTIONS "-ea"
#define JAVA_NOTE "NOTE: Picked up JDK_JAVA_OPTIONS: " JAVA_ASSERTIONS "\n"

static const struct field request_fields[] = {
    { "code", FIELD_TEXT, .required = true },
    { "language", FIELD_STRING, .required = true },
    { "stdin", .type = FIELD_TEXT },
    { "compile_timeout", FIELD_NUMBER, .min = 0.001, .fallback = "10" },
    { "run_timeout", FIELD_NUMBER, .min = 0.001, .fallback = "10" },
    { "memory_limit_MB", FIELD_INTEGER, .min = -1, .fallback = "-1" },
    { "files", MAP_OF(.type = FIELD_ANY) },
    { "fetch_files", ARRAY_OF(.type = FIELD_STRING) },
    { 0 },
};

/* The program comes first. It keeps its language's usual name, unless one of the files may have that. */
static json_t *translate_files(const json_t *request, struct error *err)
{
    json_t *program = json_pack("{sO}", "content", json_object_get(request, "code")), *content = NULL;
    json_auto_t *files = json_pack("[o]", program);
    const char *name = NULL;
    json_object_foreach (json_object_get(request, "files"), name, content) {
        if (json_is_null(content))
            continue;
        if (!json_is_string(content)) {
            error_set(err, ERR_INVALID, "files: the content of \"%.200s\" must be a string in base64", name);
            return NULL;
        }
        if (strcasestr(name, "main."))
            json_object_set_new(program, "name", json_string("run_code_program"));
        json_array_append_new(files, json_pack("{ss sO ss}", "name", name, "content", content, "encoding", "base64"));
    }
    return take_ptr(&files);
}

/* Where SandboxFusion's way of running a language decides whether a solution passes. */
static void follow_toolchain(json_t *args, const char *language, json_int_t memory_mb)
{
    if (strcmp(language, "java") == 0)
        json_object_set_new(args, "env", json_pack("{ss}", "JDK_JAVA_OPTIONS", JAVA_ASSERTIONS));
    if (strcmp(language, "cpp") != 0)
        return;
    json_object_set_new(args, "compile_args", json_pack("[s]", "-std=c++17"));
    if (memory_mb > 0)
        json_object_set_new(json_object_get(args, "limits"), "stack_mb", json_integer(memory_mb));
}

json_t *fusion_job_args(const json_t *body, struct error *err)
{
    json_auto_t *request = json_object();
    for (const struct field *field = request_fields; field->name; field++)
        if (json_object_get(body, field->name))
            json_object_set(request, field->name, json_object_get(body, field->name));
    json_t *files = schema_check(request_fields, request, NULL, err) < 0 ? NULL : translate_files(request, err);
    if (!files)
        return NULL;
    json_t *wanted = json_object_get(request, "fetch_files");
    json_int_t memory_mb = json_get_integer(request, "memory_limit_MB", -1);
    /* Output that lost its middle would pass for a wrong answer, so too much of it ends the run. */
    json_t *args = json_pack("{sO so sO* sO s{sO} s{so*} sO* sb}", "language", json_object_get(request, "language"),
                             "files", files, "stdin", json_object_get(request, "stdin"), "timeout_s",
                             json_object_get(request, "run_timeout"), "compile", "timeout_s",
                             json_object_get(request, "compile_timeout"), "limits", "memory_mb",
                             memory_mb > 0 ? json_integer(memory_mb) : NULL, "fetch_files",
                             json_array_size(wanted) ? wanted : NULL, "overflow_kills", true);
    follow_toolchain(args, json_get_text(request, "language"), memory_mb);
    return args;
}

static int signal_named(const char *name)
{
    for (int signal = 1; signal < SIGRTMIN; signal++)
        if (sigabbrev_np(signal) && strcmp(name + strlen("SIG"), sigabbrev_np(signal)) == 0)
            return signal;
    return (int)strtol(name + strlen("SIG"), NULL, 10);
}

static bool succeeded(const json_t *stage)
{
    return json_get_integer(stage, "exit_code", -1) == 0 && !json_get_text(stage, "limit");
}

/* As Python's subprocess gives it: a signal's number is negative. */
static json_t *return_code(const json_t *stage)
{
    const char *signal = json_get_text(stage, "signal");
    json_int_t code = json_get_integer(stage, "exit_code", 0);
    if (json_get_bool(stage, "timed_out"))
        return json_null();
    if (signal)
        return json_integer(-signal_named(signal));
    /* A program that wrote too much may have exited before it could be killed. */
    return json_integer(code == 0 && !succeeded(stage) ? -SIGKILL : code);
}

static json_t *translate_stage(const json_t *stage)
{
    const json_t *errors = json_object_get(stage, "stderr");
    size_t skipped = strncmp(json_string_value(errors), JAVA_NOTE, strlen(JAVA_NOTE)) == 0 ? strlen(JAVA_NOTE) : 0;
    return json_pack("{ss sf so sO so}", "status", json_get_bool(stage, "timed_out") ? "TimeLimitExceeded" : "Finished",
                     "execution_time", json_get_number(stage, "duration_ms", 0) / 1000, "return_code",
                     return_code(stage), "stdout", json_object_get(stage, "stdout"), "stderr",
                     json_bytes(json_string_value(errors) + skipped, json_string_length(errors) - skipped));
}

static json_t *files_in_base64(const json_t *job)
{
    json_t *files = json_object(), *file = NULL;
    size_t i = 0;
    json_array_foreach (json_object_get(job, "files"), i, file) {
        json_t *content = json_object_get(file, "content");
        auto_buffer struct buffer encoded = { 0 };
        if (strcmp(json_get_text(file, "encoding"), "utf8") == 0)
            base64_encode(&encoded, json_string_value(content), json_string_length(content));
        else
            buffer_append(&encoded, json_string_value(content), json_string_length(content));
        json_object_set_new(files, json_get_text(file, "name"), json_bytes(buffer_text(&encoded), encoded.size));
    }
    return files;
}

/* What the results have no place for. */
static json_t *message_of(const json_t *job)
{
    auto_buffer struct buffer text = { 0 };
    if (json_get_text(job, "limit") && !json_get_bool(job, "timed_out"))
        buffer_printf(&text, "the %s limit was exceeded", json_get_text(job, "limit"));
    json_t *file = NULL;
    size_t i = 0;
    json_array_foreach (json_object_get(job, "files_left_out"), i, file)
        buffer_printf(&text, "%snot fetched: %s", text.size ? "; " : "", json_get_text(file, "reason"));
    return json_text(buffer_text(&text));
}

json_t *fusion_reply(const json_t *job)
{
    const json_t *compile = json_object_get(job, "compile");
    bool compiled = json_is_object(compile), ran = !compiled || json_get_integer(compile, "exit_code", -1) == 0;
    return json_pack("{ss so so? so? sn so}", "status", succeeded(job) ? "Success" : "Failed", "message",
                     message_of(job), "compile_result", compiled ? translate_stage(compile) : NULL, "run_result",
                     ran ? translate_stage(job) : NULL, "executor_pod_name", "files", files_in_base64(job));
}

json_t *fusion_refusal(const struct error *err)
{
    return json_pack("{ss so sn sn sn s{}}", "status", "SandboxError", "message", json_text(err->message),
                     "compile_result", "run_result", "executor_pod_name", "files");
}
