#include "broker/doors/piston/door.h"

#include "base/clip.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/doors/exchange.h"
#include "broker/doors/piston/translate.h"
#include "broker/doors/piston/version_range.h"
#include "broker/http/server.h"

#include <string.h>

struct piston_door {
    struct broker *broker;
};

struct visit {
    struct exchange exchange;
    json_t *(*describe)(const json_t *language); /* For a listing. */

    /* For an execution, which first looks its runtime up. */
    json_t *job_args;
    char *wanted_range;
    char *version;
    struct clip output;
};

static struct visit *visit_of(struct exchange *exchange)
{
    return container_of(exchange, struct visit, exchange);
}

static void release(struct exchange *exchange)
{
    struct visit *self = visit_of(exchange);
    json_decref(self->job_args);
    free(self->wanted_range);
    free(self->version);
    clip_free(&self->output);
    free(self);
}

static void listed(struct exchange *exchange, int status, const json_t *reply)
{
    json_auto_t *list = json_array();
    size_t i;
    json_t *language;
    json_array_foreach (json_object_get(reply, "languages"), i, language)
        json_array_append_new(list, visit_of(exchange)->describe(language));
    http_reply_json(exchange->request, status, list);
}

static void body_read(struct exchange *exchange, json_t *body)
{
    struct visit *self = visit_of(exchange);
    struct error err;
    self->job_args = piston_job_args(body, &err);
    if (!self->job_args) {
        http_refuse(exchange->request, &err);
        return;
    }
    const char *range = json_get_text(body, "version");
    self->wanted_range = xstrdup(range ? range : "*");
    exchange_call(exchange, "list_languages",
                  json_pack("{s:O,s:b}", "language", json_object_get(body, "language"), "jobs_only", true), NULL);
}

static void refuse_runtime(struct visit *self, const char *cause)
{
    struct error err;
    error_set(&err, ERR_INVALID, "%.64s-%.64s runtime is unknown: %.600s", json_get_text(self->job_args, "language"),
              self->wanted_range, cause);
    http_refuse(self->exchange.request, &err);
}

static void runtime_found(struct visit *self, const json_t *language)
{
    if (!language) {
        refuse_runtime(self, "its toolchain does not run in a sandbox here");
        return;
    }
    self->version = version_as_semver(json_get_text(language, "version"));
    if (version_in_range(self->version, self->wanted_range)) {
        exchange_call(&self->exchange, "run_job", take_ptr(&self->job_args), NULL);
    } else {
        auto_free char *cause = xasprintf("this host has %s", self->version);
        refuse_runtime(self, cause);
    }
}

static void execution_event(struct exchange *exchange, const json_t *event)
{
    const json_t *text = json_object_get(event, "text");
    if (json_is_string(text))
        clip_append(&visit_of(exchange)->output, json_string_value(text), json_string_length(text));
}

static void execution_step_done(struct exchange *exchange, int status, const json_t *reply)
{
    struct visit *self = visit_of(exchange);
    if (self->job_args) {
        runtime_found(self, json_array_get(json_object_get(reply, "languages"), 0));
        return;
    }
    json_auto_t *translated = piston_execute_reply(reply, self->version, clip_json(&self->output));
    http_reply_json(exchange->request, status, translated);
}

static void execution_failed(struct exchange *exchange, const struct error *err)
{
    struct visit *self = visit_of(exchange);
    if (self->job_args && err->kind == ERR_INVALID)
        refuse_runtime(self, err->message);
    else
        http_refuse(exchange->request, err);
}

/* With no key, a web page behind a rebound DNS name could act as the stand-in key, so the Host is checked too. */
static bool authenticate(struct exchange *exchange)
{
    const char *key = http_api_key(exchange->request);
    const char *stand_in = json_get_text(json_object_get(exchange->broker->config, "jobs"), "piston_key");
    if (key || !stand_in)
        return exchange_authenticate(exchange, key);
    struct principal *principal = access_named(exchange->broker->access, stand_in);
    struct error err;
    if (!principal) {
        error_set(&err, ERR_UNAUTHENTICATED, "send a key: the one that jobs.piston_key names is not in force");
    } else if (http_check_host(exchange->request, &err) == 0) {
        exchange->principal = principal_ref(principal);
        return true;
    }
    http_refuse(exchange->request, &err);
    return false;
}

/* NULL if the request has been refused. */
static struct visit *begin_visit(struct piston_door *door, struct http_request *request,
                                 const struct exchange_hooks *hooks)
{
    struct visit *self = xnew(struct visit);
    exchange_begin(&self->exchange, door->broker, request, "piston", hooks);
    return authenticate(&self->exchange) ? self : NULL;
}

static void list(struct piston_door *door, struct http_request *request, json_t *(*describe)(const json_t *language))
{
    static const struct exchange_hooks hooks = { .done = listed, .release = release };
    struct visit *self = begin_visit(door, request, &hooks);
    if (!self)
        return;
    self->describe = describe;
    exchange_call(&self->exchange, "list_languages", json_pack("{s:b}", "jobs_only", true), NULL);
}

static void execute(struct piston_door *door, struct http_request *request)
{
    static const struct exchange_hooks hooks = { .json = body_read,
                                                 .event = execution_event,
                                                 .done = execution_step_done,
                                                 .failed = execution_failed,
                                                 .release = release };
    struct visit *self = begin_visit(door, request, &hooks);
    if (!self)
        return;
    self->output.limit = 2 * (size_t)json_get_integer(json_object_get(door->broker->config, "jobs"), "output_bytes", 0);
    http_read_json(request, 0);
}

/* Piston takes a trailing slash too. */
static bool asks_for(const struct http_request *request, const char *method, const char *route)
{
    const char *path = http_path(request);
    size_t size = strlen(route);
    return http_method_is(request, method) && strncmp(path, route, size) == 0 &&
           (!path[size] || strcmp(path + size, "/") == 0);
}

static void handle(void *arg, struct http_request *request)
{
    struct error err;
    if (asks_for(request, "POST", "/api/v2/execute")) {
        execute(arg, request);
    } else if (asks_for(request, "GET", "/api/v2/runtimes")) {
        list(arg, request, piston_runtime);
    } else if (asks_for(request, "GET", "/api/v2/packages")) {
        list(arg, request, piston_package);
    } else if (asks_for(request, "GET", "")) {
        json_auto_t *greeting = json_pack("{s:s}", "message", "Piston API v2 on cellblock " CELLBLOCK_VERSION);
        http_reply_json(request, 200, greeting);
    } else if (asks_for(request, "POST", "/api/v2/packages") || asks_for(request, "DELETE", "/api/v2/packages")) {
        error_set(&err, ERR_UNSUPPORTED, "languages are installed on the host, with scripts/install-languages");
        http_refuse(request, &err);
    } else {
        error_set(&err, ERR_NOT_FOUND, "Not Found");
        http_refuse(request, &err);
    }
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return json_pack("{s:o}", "message", json_text(err->message));
}

struct piston_door *piston_door_new(struct broker *broker, struct http_server *server)
{
    struct piston_door *self = xnew(struct piston_door);
    self->broker = broker;
    http_server_mount(server, &(struct http_mount){ "/piston", handle, self, describe_error });
    return self;
}

void piston_door_destroy(struct piston_door **self)
{
    free(take_ptr(self));
}
