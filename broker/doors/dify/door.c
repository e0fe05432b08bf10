/* The API of Dify's code sandbox, at /dify. Each run is a job. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/visit.h"

#include <string.h>

#define PYTHON "python3"
#define LIST_PACKAGES                                                                                                  \
    "import importlib.metadata, json\n"                                                                                \
    "found = {d.metadata['Name']: d.version for d in reversed(list(importlib.metadata.distributions()))}\n"            \
    "print(json.dumps([{'name': name, 'version': found[name]} for name in sorted(filter(None, found))]))"

/* Steals `data`. */
static void succeed(struct visit *visit, json_t *data)
{
    visit_reply(visit, 200, json_pack("{si ss so}", "code", 0, "message", "success", "data", data));
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return json_pack("{si so sn}", "code", -error_http_status(err), "message", json_text(err->message), "data");
}

/* Dify shows its user the message of a 200 alone. It has words of its own for a 503. */
static void on_job_refused(struct visit *visit, const struct error *err)
{
    if (err->kind == ERR_UNAVAILABLE)
        visit_refuse(visit, err);
    else
        visit_reply(visit, 200, describe_error(visit->request, err));
}

/* Dify fails the node if this is not empty, so a warning on stderr stays out of it. */
static json_t *failure_of(const json_t *job)
{
    const char *limit = json_get_text(job, "limit"), *signal = json_get_text(job, "signal");
    int64_t exit_code = json_get_integer(job, "exit_code", -1);
    if (exit_code == 0 && !limit)
        return json_string("");
    const json_t *errors = json_object_get(job, "stderr");
    auto_buffer struct buffer text = { 0 };
    buffer_append(&text, json_string_value(errors), json_string_length(errors));
    if (text.size > 0 && text.data[text.size - 1] != '\n')
        buffer_append_text(&text, "\n");
    if (json_get_bool(job, "timed_out"))
        buffer_append_text(&text, "error: timeout");
    else if (limit)
        buffer_printf(&text, "error: the program passed its %s limit", limit);
    else if (signal)
        buffer_printf(&text, "error: the program was ended by %s", signal);
    else
        buffer_printf(&text, "error: exit status %lld", (long long)exit_code);
    return json_bytes(text.data, text.size);
}

static void on_run(struct visit *visit, const json_t *job)
{
    succeed(visit, json_pack("{sO sO so sI}", "stdout", json_object_get(job, "stdout"), "stderr",
                             json_object_get(job, "stderr"), "error", failure_of(job), "exit_code",
                             (json_int_t)json_get_integer(job, "exit_code", -1)));
}

static json_t *program_of(const json_t *preload, const json_t *code)
{
    auto_buffer struct buffer text = { 0 };
    if (json_string_length(preload) > 0) {
        buffer_append(&text, json_string_value(preload), json_string_length(preload));
        buffer_append_text(&text, "\n");
    }
    buffer_append(&text, json_string_value(code), json_string_length(code));
    return json_bytes(buffer_text(&text), text.size);
}

static void start_run(struct visit *visit)
{
    const char *language = json_get_text(visit->body, "language");
    const json_t *code = json_object_get(visit->body, "code"), *preload = json_object_get(visit->body, "preload");
    if (!language || (strcmp(language, PYTHON) != 0 && strcmp(language, "nodejs") != 0)) {
        visit_refuse_with(visit, ERR_INVALID, "unsupported language: it must be " PYTHON " or nodejs");
    } else if (!json_is_string(code) || (preload && !json_is_null(preload) && !json_is_string(preload))) {
        visit_refuse_with(visit, ERR_INVALID, "code is required, and it and preload must be strings");
    } else {
        /* As a file, since Dify puts a node's inputs into its code. Dify reads the result from stdout, so output that
         * is too long must fail, and not lose its middle. */
        json_t *args = json_pack("{ss s[{so}] sb}", "language", language, "files", "content", program_of(preload, code),
                                 "overflow_kills", true);
        visit_call(visit, "run_job", args, (struct step){ on_run, .failed = on_job_refused });
    }
}

static void run(struct visit *visit)
{
    visit_read_json(visit, start_run);
}

static void on_packages(struct visit *visit, const json_t *job)
{
    json_t *packages = json_loads(json_get_text(job, "stdout"), 0, NULL);
    if (packages)
        succeed(visit, json_pack("{so}", "dependencies", packages));
    else
        visit_refuse_with(visit, ERR_INTERNAL, "cannot list the packages: %.600s", json_get_text(job, "stderr"));
}

static void list_packages(struct visit *visit)
{
    const char *language = http_query(visit->request, "language");
    if (language && strcmp(language, PYTHON) != 0)
        visit_refuse_with(visit, ERR_INVALID, "unsupported language: only " PYTHON " has a list of dependencies");
    else
        visit_call(visit, "run_job", json_pack("{ss ss}", "language", PYTHON, "code", LIST_PACKAGES),
                   (struct step){ on_packages, .failed = on_job_refused });
}

/* Dify's own sandbox runs on a copy of the packages, which this renews. Jobs see the packages themselves. */
static void update_packages(struct visit *visit)
{
    succeed(visit, json_object());
}

static void report_health(struct visit *visit)
{
    http_reply(visit->request, 200, "application/json", "\"ok\"", strlen("\"ok\""));
}

static const struct route routes[] = {
    { "POST", "/v1/sandbox/run", .handle = run },
    { "GET", "/v1/sandbox/dependencies", .handle = list_packages },
    { "GET", "/v1/sandbox/dependencies/refresh", .handle = list_packages },
    { "POST", "/v1/sandbox/dependencies/update", .handle = update_packages },
    { "GET", "/health", report_health, .is_public = true },
    { 0 },
};

const struct door dify_door = {
    .name = "dify",
    .prefixes = { "/dify" },
    .routes = { routes },
    .describe_error = describe_error,
};
