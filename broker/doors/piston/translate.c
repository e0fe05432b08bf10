#include "broker/doors/piston/translate.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/piston/version_range.h"

#include <math.h>
#include <string.h>

#define MIB (1024.0 * 1024.0)

enum { MIN_MEMORY_MB = 8, MAX_MEMORY_MB = 1 << 30, DEFAULT_RUN_TIMEOUT_MS = 3000 };

/* -1 and absence both give 0, which leaves the limit to the broker. */
static int read_limit(const json_t *body, const char *stage, const char *suffix, double *out, struct error *err)
{
    auto_free char *name = xasprintf("%s_%s", stage, suffix);
    const json_t *value = json_object_get(body, name);
    if (value && !json_is_null(value) && !json_is_number(value))
        return error_set(err, ERR_INVALID, "If specified, %s must be a number", name);
    double number = json_number_value(value);
    if (number < 0 && number != -1)
        return error_set(err, ERR_INVALID, "%s must be non-negative", name);
    *out = fmax(number, 0);
    return 0;
}

static int add_stage_limits(json_t *out, const json_t *body, const char *stage, struct error *err)
{
    double wall_ms = 0, cpu_ms = 0, memory_bytes = 0;
    if (read_limit(body, stage, "timeout", &wall_ms, err) < 0 ||
        read_limit(body, stage, "cpu_time", &cpu_ms, err) < 0 ||
        read_limit(body, stage, "memory_limit", &memory_bytes, err) < 0)
        return -1;
    json_t *limits = json_object();
    if (wall_ms > 0)
        json_object_set_new(out, "timeout_s", json_real(ceil(wall_ms) / 1000));
    if (cpu_ms > 0)
        json_object_set_new(limits, "cpu_s", json_real(ceil(cpu_ms) / 1000));
    double memory_mb = fmin(fmax(ceil(memory_bytes / MIB), MIN_MEMORY_MB), MAX_MEMORY_MB);
    if (memory_bytes > 0)
        json_object_set_new(limits, "memory_mb", json_integer((json_int_t)memory_mb));
    json_object_set_new(out, "limits", limits);
    return 0;
}

/* Piston runs the first text file, wherever it stands, and ignores keys and encodings that it does not know. */
static json_t *translate_files(const json_t *files, struct error *err)
{
    json_auto_t *translated = json_array();
    bool has_program = false;
    size_t i;
    json_t *file;
    json_array_foreach (files, i, file) {
        if (!json_get_text(file, "content")) {
            error_set(err, ERR_INVALID, "files[%zu].content is required as a string", i);
            return NULL;
        }
        const char *encoding = json_get_text(file, "encoding"), *name = json_get_text(file, "name");
        bool is_text = !encoding || (strcmp(encoding, "base64") != 0 && strcmp(encoding, "hex") != 0);
        bool is_program = is_text && !has_program;
        json_t *entry = json_pack("{s:O,s:s}", "content", json_object_get(file, "content"), "encoding",
                                  is_text ? "utf8" : encoding);
        if (name && *name)
            json_object_set(entry, "name", json_object_get(file, "name"));
        else if (!is_program)
            json_object_set_new(entry, "name", json_textf("file%zu.code", i));
        json_array_insert_new(translated, is_program ? 0 : json_array_size(translated), entry);
        has_program |= is_text;
    }
    if (has_program)
        return take_ptr(&translated);
    error_set(err, ERR_INVALID, "files must include at least one utf8 encoded file");
    return NULL;
}

/* Piston ends stdin with a newline, even when it is empty. */
static json_t *translate_stdin(json_t *given)
{
    if (given && !json_is_null(given) && !json_is_string(given))
        return json_incref(given);
    auto_buffer struct buffer text = { 0 };
    if (json_is_string(given))
        buffer_append(&text, json_string_value(given), json_string_length(given));
    if (text.size == 0 || text.data[text.size - 1] != '\n')
        buffer_append_text(&text, "\n");
    return json_bytes(text.data, text.size);
}

static int check_body(const json_t *body, struct error *err)
{
    const json_t *version = json_object_get(body, "version");
    if (!json_get_text(body, "language"))
        return error_set(err, ERR_INVALID, "language is required as a string");
    if (version && !json_is_null(version) && !json_is_string(version))
        return error_set(err, ERR_INVALID, "version is required as a string");
    if (!json_is_array(json_object_get(body, "files")))
        return error_set(err, ERR_INVALID, "files is required as an array");
    return 0;
}

json_t *piston_job_args(const json_t *body, struct error *err)
{
    json_t *files = check_body(body, err) < 0 ? NULL : translate_files(json_object_get(body, "files"), err);
    if (!files)
        return NULL;
    /* Clients send default arguments whatever the language, so one that takes none must not refuse them. */
    json_auto_t *args = json_pack("{s:O,s:o,s:o,s:O*,s:b,s:b,s:f,s:{}}", "language", json_object_get(body, "language"),
                                  "files", files, "stdin", translate_stdin(json_object_get(body, "stdin")), "args",
                                  json_object_get(body, "args"), "args_optional", true, "overflow_kills", true,
                                  "timeout_s", DEFAULT_RUN_TIMEOUT_MS / 1000.0, "compile");
    if (add_stage_limits(args, body, "run", err) < 0 ||
        add_stage_limits(json_object_get(args, "compile"), body, "compile", err) < 0)
        return NULL;
    return take_ptr(&args);
}

struct verdict {
    const char *status;
    json_t *message;
};

static struct verdict judge(const json_t *stage)
{
    const char *limit = json_get_text(stage, "limit"), *signal = json_get_text(stage, "signal");
    int64_t code = json_get_integer(stage, "exit_code", 0);
    if (json_get_bool(stage, "timed_out"))
        return (struct verdict){ "TO", json_textf("Time limit exceeded%s",
                                                  limit && strcmp(limit, "wall_time") == 0 ? " (wall clock)" : "") };
    if (limit && strncmp(limit, "std", 3) == 0)
        return (struct verdict){ strcmp(limit, "stdout") == 0 ? "OL" : "EL", json_textf("%s length exceeded", limit) };
    if (limit)
        return (struct verdict){ signal ? "SG" : "RE", json_textf("The %s limit was exceeded", limit) };
    if (signal)
        return (struct verdict){ "SG", json_textf("Caught fatal signal %s", signal) };
    if (code != 0)
        return (struct verdict){ "RE", json_textf("Exited with error status %lld", (long long)code) };
    return (struct verdict){ NULL, json_null() };
}

static json_t *translate_stage(const json_t *stage, json_t *output)
{
    struct verdict verdict = judge(stage);
    return json_pack("{s:O,s:O,s:o,s:O,s:O,s:o,s:s?,s:O,s:O,s:I}", "stdout", json_object_get(stage, "stdout"), "stderr",
                     json_object_get(stage, "stderr"), "output", output, "code", json_object_get(stage, "exit_code"),
                     "signal", json_object_get(stage, "signal"), "message", verdict.message, "status", verdict.status,
                     "cpu_time", json_object_get(stage, "cpu_ms"), "wall_time", json_object_get(stage, "duration_ms"),
                     "memory", (json_int_t)(json_get_number(stage, "memory_mb", 0) * MIB));
}

json_t *piston_execute_reply(const json_t *job, const char *version, json_t *output)
{
    json_t *reply = json_pack("{s:O,s:s,s:o}", "language", json_object_get(job, "language"), "version", version, "run",
                              translate_stage(job, output));
    const json_t *compile = json_object_get(job, "compile");
    if (!json_is_object(compile))
        return reply;
    json_t *stage = translate_stage(
        compile, json_textf("%s%s", json_get_text(compile, "stdout"), json_get_text(compile, "stderr")));
    json_object_set_new(reply, "compile", stage);
    if (json_get_integer(compile, "exit_code", -1) != 0)
        json_object_set(reply, "run", stage);
    return reply;
}

json_t *piston_runtime(const json_t *language)
{
    auto_free char *version = version_as_semver(json_get_text(language, "version"));
    return json_pack("{s:O,s:s,s:O}", "language", json_object_get(language, "name"), "version", version, "aliases",
                     json_object_get(language, "aliases"));
}

json_t *piston_package(const json_t *language)
{
    auto_free char *version = version_as_semver(json_get_text(language, "version"));
    return json_pack("{s:O,s:s,s:b}", "language", json_object_get(language, "name"), "language_version", version,
                     "installed", true);
}
