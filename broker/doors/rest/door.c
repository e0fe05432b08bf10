#include "broker/doors/rest/door.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/doors/rest/openapi.h"
#include "broker/doors/rest/rest_call.h"
#include "broker/doors/rest/routes.h"
#include "broker/http/server.h"
#include "broker/metrics/metrics.h"

#include <string.h>

struct rest_door {
    struct broker *broker;
    struct buffer openapi; /* Made on first use. */
};

static void serve_index(struct rest_door *self, struct http_request *request)
{
    (void)self;
    json_auto_t *index =
        json_pack("{ss ss ss}", "name", "cellblock", "version", CELLBLOCK_VERSION, "openapi", "/openapi.json");
    http_reply_json(request, 200, index);
}

static void serve_health(struct rest_door *self, struct http_request *request)
{
    (void)self;
    json_auto_t *health = json_pack("{ss}", "status", "ok");
    http_reply_json(request, 200, health);
}

static void serve_readiness(struct rest_door *self, struct http_request *request)
{
    if (!self->broker->draining) {
        serve_health(self, request);
        return;
    }
    struct error err;
    http_leave_refusal_uncounted(request);
    error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    http_refuse(request, &err);
}

static void serve_metrics(struct rest_door *self, struct http_request *request)
{
    auto_buffer struct buffer text = { 0 };
    metrics_render(self->broker, &text);
    http_reply(request, 200, "text/plain; version=0.0.4; charset=utf-8", text.data, text.size);
}

static void serve_openapi(struct rest_door *self, struct http_request *request)
{
    if (self->openapi.size == 0) {
        json_auto_t *document = openapi_describe();
        json_append(&self->openapi, document, 0);
    }
    http_reply(request, 200, "application/json", self->openapi.data, self->openapi.size);
}

/* These need no key, and tell nothing of any key's work. */
static const struct page {
    const char *path;
    void (*serve)(struct rest_door *self, struct http_request *request);
} pages[] = {
    { "/", serve_index },          { "/healthz", serve_health },       { "/readyz", serve_readiness },
    { "/metrics", serve_metrics }, { "/openapi.json", serve_openapi },
};

static const struct page *find_page(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        if (strcmp(pages[i].path, path) == 0)
            return &pages[i];
    return NULL;
}

static const struct operation *find_operation(const char *method, const char *path)
{
    const struct operation *operation;
    for (size_t i = 0; (operation = operation_at(i)); i++)
        if (operation->method && strcmp(operation->method, method) == 0 && route_match(operation->route, path, NULL))
            return operation;
    return NULL;
}

static void refuse_route(struct http_request *request)
{
    static const char *const methods[] = { "GET", "POST", "PUT", "PATCH", "DELETE" };
    const char *path = http_raw_path(request);
    auto_buffer struct buffer allowed = { 0 };
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (find_operation(methods[i], path))
            buffer_printf(&allowed, "%s%s", allowed.size ? ", " : "", methods[i]);
    if (find_page(path))
        buffer_append_text(&allowed, "GET");

    struct error err;
    if (allowed.size == 0) {
        error_set(&err, ERR_NOT_FOUND, "there is no route %.200s; /openapi.json lists them", path);
        http_refuse(request, &err);
        return;
    }
    error_set_code(&err, ERR_INVALID, "method_not_allowed", "this route takes %s, not %.20s", allowed.data,
                   http_method(request));
    http_add_header(request, "Allow", allowed.data);
    http_refuse_as(request, 405, &err);
}

static void handle(void *arg, struct http_request *request)
{
    struct rest_door *self = arg;
    const char *method = http_method_is(request, "HEAD") ? "GET" : http_method(request);
    const struct operation *operation = find_operation(method, http_raw_path(request));
    const struct page *page = operation ? NULL : find_page(http_raw_path(request));
    if (operation)
        rest_call_begin(self->broker, request, operation);
    else if (page && strcmp(method, "GET") == 0)
        page->serve(self, request);
    else
        refuse_route(request);
}

struct rest_door *rest_door_new(struct broker *broker, struct http_server *server)
{
    struct rest_door *self = xnew(struct rest_door);
    self->broker = broker;
    http_server_mount(server, &(struct http_mount){ .prefix = "", .handle = handle, .arg = self });
    return self;
}

void rest_door_destroy(struct rest_door **self)
{
    if (*self)
        buffer_free(&(*self)->openapi);
    free(take_ptr(self));
}
