#include "broker/languages/languages.h"

#include "base/json.h"
#include "broker/broker.h"
#include "broker/calls/handler.h"
#include "broker/jobs/jobs.h"
#include "broker/jobs/language_probes.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

static void listed(void *arg, json_t *languages, const struct error *err)
{
    if (err)
        call_fail(arg, err);
    else
        call_reply(arg, json_pack("{s:o}", "languages", languages));
}

static int read_query(const struct call *call, struct language_query *query, struct error *err)
{
    const struct broker *broker = call->broker;
    const char *name = json_get_text(call->args, "language");
    *query = (struct language_query){
        .profile = profiles_choose(broker->profiles, call->principal, json_get_text(call->args, "profile"), err),
        .language = name ? languages_canonical_name(broker->languages, name) : NULL,
        .jobs_only = json_get_bool(call->args, "jobs_only"),
    };
    if (!query->profile)
        return -1;
    bool must_explain = name && (query->jobs_only || !query->language);
    return must_explain && !languages_job_row(broker->languages, query->profile->runtime, name, NULL, err) ? -1 : 0;
}

static void list_languages(struct call *call)
{
    struct language_query query;
    struct error err;
    if (read_query(call, &query, &err) < 0)
        call_fail(call, &err);
    else
        language_probes_list(jobs_probes(call->broker->jobs), &query, listed, call);
}

static const struct field list_fields[] = {
    { .name = "language", .type = FIELD_STRING, .max = 64, .help = "Only this one." },
    { .name = "jobs_only", .type = FIELD_BOOLEAN, .internal = true, .help = "Leave stateful kernels untried." },
    { .name = "profile", .type = FIELD_STRING, .max = 64, .internal = true },
    { 0 },
};

// clang-format off
static const struct shape language_shape = { "Language", MEMBERS(
    { "name", .type = FIELD_STRING },
    { "version", .type = FIELD_STRING },
    { "aliases", ARRAY_OF(.type = FIELD_STRING) },
    { "stateful", FIELD_BOOLEAN, .help = "It works with run_code." },
    { "jobs", FIELD_BOOLEAN, .help = "It works with run_job." },
    { "compiled", .type = FIELD_BOOLEAN }) };

static const struct shape languages_shape = { MEMBERS(
    { "languages", ARRAY_OF(.shape = &language_shape) }) };
// clang-format on

const struct operation language_operations[] = {
    { .name = "list_languages",
      .method = "GET",
      .route = "/v1/languages",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "List the languages that run on this host",
      .tool_group = TOOL_JOBS,
      .tool_help = "List the languages that run here. Those marked `stateful` work with run_code; `jobs` with run_job.",
      .fields = list_fields,
      .reply = &languages_shape,
      .run = list_languages },
    { 0 },
};
