/* Piston's API v2, at /piston. */
#include "base/clip.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/piston/translate.h"
#include "broker/doors/piston/version_range.h"
#include "broker/doors/visit.h"
#include "broker/http/origin.h"

enum listing { LIST_RUNTIMES, LIST_PACKAGES };

/* It first looks its runtime up. Meanwhile the visit keeps the job's arguments. */
struct execution {
    char *version;
    struct clip output;
};

static const json_t *job_settings(const struct visit *visit)
{
    return json_object_get(visit->chain.broker->config, "jobs");
}

static void on_listed(struct visit *visit, const json_t *reply)
{
    json_t *list = json_array(), *language = NULL;
    size_t i = 0;
    json_array_foreach (json_object_get(reply, "languages"), i, language)
        json_array_append_new(list, (visit->route->kind == LIST_PACKAGES ? piston_package : piston_runtime)(language));
    visit_reply(visit, 200, list);
}

static void list(struct visit *visit)
{
    visit_call(visit, "list_languages", json_pack("{sb}", "jobs_only", true), (struct step){ .done = on_listed });
}

static void execution_free(void *state)
{
    auto_free struct execution *self = state;
    free(self->version);
    clip_free(&self->output);
}

static void on_job_event(struct visit *visit, const char *type, const json_t *event)
{
    (void)type;
    struct execution *self = visit->state;
    const json_t *text = json_object_get(event, "text");
    if (json_is_string(text))
        clip_append(&self->output, json_string_value(text), json_string_length(text));
}

static void on_job_done(struct visit *visit, const json_t *reply)
{
    struct execution *self = visit->state;
    visit_reply(visit, 200, piston_execute_reply(reply, self->version, clip_json(&self->output)));
}

static const char *wanted_range(const struct visit *visit)
{
    const char *range = json_get_text(visit->body, "version");
    return range ? range : "*";
}

static void refuse_runtime(struct visit *visit, const char *cause)
{
    visit_refuse_with(visit, ERR_INVALID, "%.64s-%.64s runtime is unknown: %.600s",
                      json_get_text(visit->kept, "language"), wanted_range(visit), cause);
}

static void on_runtime_found(struct visit *visit, const json_t *reply)
{
    const json_t *language = json_array_get(json_object_get(reply, "languages"), 0);
    if (!language) {
        refuse_runtime(visit, "its toolchain does not run in a sandbox here");
        return;
    }
    struct execution *self = xnew(struct execution);
    self->version = version_as_semver(json_get_text(language, "version"));
    self->output.limit = 2 * (size_t)json_get_integer(job_settings(visit), "output_bytes", 0);
    visit->state = self;
    visit->free_state = execution_free;
    if (version_in_range(self->version, wanted_range(visit))) {
        visit_call(visit, "run_job", take_ptr(&visit->kept), (struct step){ on_job_done, .event = on_job_event });
    } else {
        auto_free char *cause = xasprintf("this host has %s", self->version);
        refuse_runtime(visit, cause);
    }
}

static void on_lookup_failed(struct visit *visit, const struct error *err)
{
    if (err->kind == ERR_INVALID)
        refuse_runtime(visit, err->message);
    else
        visit_refuse(visit, err);
}

static void look_up_runtime(struct visit *visit)
{
    struct error err;
    visit->kept = piston_job_args(visit->body, &err);
    if (visit->kept)
        visit_call(visit, "list_languages",
                   json_pack("{sO sb}", "language", json_object_get(visit->body, "language"), "jobs_only", true),
                   (struct step){ .done = on_runtime_found, .failed = on_lookup_failed });
    else
        visit_refuse(visit, &err);
}

static void execute(struct visit *visit)
{
    visit_read_json(visit, look_up_runtime);
}

static void greet(struct visit *visit)
{
    visit_reply(visit, 200, json_pack("{ss}", "message", "Piston API v2 on cellblock " CELLBLOCK_VERSION));
}

/* With no key, a web page behind a rebound DNS name could act as the stand-in key, so the Host is checked too. */
static bool admit(struct visit *visit)
{
    const char *key = http_api_key(visit->request), *stand_in = json_get_text(job_settings(visit), "piston_key");
    if (key || !stand_in)
        return visit_authenticate(visit, key);
    struct principal *principal = access_named(visit->chain.broker->access, stand_in);
    struct error err;
    if (!principal) {
        error_set(&err, ERR_UNAUTHENTICATED, "send a key: the one that jobs.piston_key names is not in force");
    } else if (http_check_host(visit->request, &err) == 0) {
        visit->chain.principal = principal_ref(principal);
        return true;
    }
    visit_refuse(visit, &err);
    return false;
}

static void refuse_route(struct visit *visit)
{
    visit_refuse_with(visit, ERR_NOT_FOUND, "Not Found");
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return json_pack("{s:o}", "message", json_text(err->message));
}

#define NO_INSTALLS "languages are installed on the host, with cellblock languages install"

static const struct route routes[] = {
    { "POST", "/api/v2/execute", .handle = execute },
    { "GET", "/api/v2/runtimes", list, .kind = LIST_RUNTIMES },
    { "GET", "/api/v2/packages", list, .kind = LIST_PACKAGES },
    { "POST", "/api/v2/packages", .is_public = true, .unsupported = NO_INSTALLS },
    { "DELETE", "/api/v2/packages", .is_public = true, .unsupported = NO_INSTALLS },
    { "GET", "", greet, .is_public = true },
    { 0 },
};

const struct door piston_door = {
    .name = "piston",
    .prefixes = { "/piston" },
    .routes = { routes },
    .admit = admit,
    .unrouted = refuse_route,
    .describe_error = describe_error,
};
