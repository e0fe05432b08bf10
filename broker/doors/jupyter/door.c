#include "broker/doors/jupyter/door.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/exchange.h"
#include "broker/doors/jupyter/connection.h"
#include "broker/doors/jupyter/specs.h"
#include "broker/http/server.h"
#include "broker/sandboxes/registry.h"

#include <string.h>

#define API_PREFIX "/api"
#define NEW_CONTEXT "python"

struct jupyter_door {
    struct attachments attachments;
};

/* One HTTP request. */
struct visit {
    struct exchange exchange;
    struct attachments *attachments;
    char *scope; /* The sandbox id before /api, or NULL. */
    char *name;  /* The kernel's id or the kernelspec's name, from the path or the body. */

    void (*next)(struct visit *self, const json_t *reply); /* What follows the call under way. */
    char *new_sandbox_id;                                  /* Made by this request, and not yet handed over. */
    bool opens_socket, restarts;
};

static struct visit *visit_of(struct exchange *exchange)
{
    return container_of(exchange, struct visit, exchange);
}

/* Nobody will learn its id, whatever the key's policy says of deleting. */
static void discard_new_sandbox(struct visit *self)
{
    auto_free char *id = take_ptr(&self->new_sandbox_id);
    struct sandbox *sandbox = id ? registry_find(self->exchange.broker->registry, id) : NULL;
    if (sandbox)
        sandbox_end(sandbox, "deleted", "the frontend that it was made for did not attach");
}

static void release(struct exchange *exchange)
{
    struct visit *self = visit_of(exchange);
    struct attachment *restarted = self->restarts ? map_get(&self->attachments->by_id, self->name) : NULL;
    if (restarted)
        restarted->restarting = false;
    discard_new_sandbox(self);
    free(self->scope);
    free(self->name);
    free(self);
}

/* Steals `args`. */
static void call_then(struct visit *self, const char *operation, json_t *args,
                      void (*next)(struct visit *self, const json_t *reply))
{
    self->next = next;
    exchange_call(&self->exchange, operation, args, NULL);
}

/* Steals `body`, which may be NULL. */
static void reply(struct visit *self, int status, json_t *body)
{
    http_reply_json(self->exchange.request, status, body);
    json_decref(body);
}

static void on_failed(struct exchange *exchange, const struct error *err)
{
    discard_new_sandbox(visit_of(exchange));
    http_refuse(exchange->request, err);
}

static void refuse_missing(struct visit *self, const char *what, const char *name)
{
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "there is no %s named %s", what, name);
    on_failed(&self->exchange, &err);
}

/* NULL if the request has been refused. */
static struct attachment *named_attachment(struct visit *self)
{
    struct attachment *attachment = attachments_find(self->attachments, self->exchange.principal, self->name);
    if (!attachment)
        refuse_missing(self, "kernel", self->name);
    return attachment;
}

/* Kernelspecs */

/* NULL if the request has been refused. */
static json_t *visible_specs(struct visit *self)
{
    struct registry *registry = self->exchange.broker->registry;
    struct principal *principal = self->exchange.principal;
    struct sandbox *only = NULL;
    if (self->scope) {
        only = strcmp(self->scope, "default") == 0 ? registry_default(registry, principal, NULL)
                                                   : registry_find(registry, self->scope);
        if (!only || !sandbox_visible_to(only, principal)) {
            refuse_missing(self, "live sandbox", self->scope);
            return NULL;
        }
    }
    struct error err;
    json_t *specs = specs_list(self->exchange.broker, principal, only, &err);
    if (!specs)
        on_failed(&self->exchange, &err);
    return specs;
}

static void list_specs(struct visit *self)
{
    json_t *specs = visible_specs(self);
    if (specs)
        reply(self, 200, specs);
}

static void get_spec(struct visit *self)
{
    json_auto_t *specs = visible_specs(self);
    json_t *spec = json_object_get(json_object_get(specs, "kernelspecs"), self->name);
    if (spec)
        reply(self, 200, json_incref(spec));
    else if (specs)
        refuse_missing(self, "kernelspec", self->name);
}

/* Attaching */

static void open_socket(struct visit *self, struct attachment *attachment)
{
    struct error err;
    if (connection_check(attachment, self->exchange.request, &err) < 0) {
        if (attachment->for_one_socket && self->opens_socket)
            attachment_remove(attachment, "");
        http_refuse(self->exchange.request, &err);
        return;
    }
    connection_open(attachment, self->exchange.request);
    /* The request is the connection's now, so the exchange never hears of its end. */
    principal_unref(&self->exchange.principal);
    release(&self->exchange);
}

static void on_attached(struct visit *self, const json_t *target)
{
    struct error err;
    struct attachment *attachment =
        attachments_add(self->attachments, self->exchange.principal, json_get_text(target, "sandbox_id"),
                        json_get_text(target, "context_id"), self->name, &err);
    if (!attachment) {
        on_failed(&self->exchange, &err);
        return;
    }
    attachment->owns_sandbox = self->new_sandbox_id != NULL;
    free(take_ptr(&self->new_sandbox_id));
    attachment->for_one_socket = self->opens_socket;
    if (self->opens_socket)
        open_socket(self, attachment);
    else
        reply(self, 201, attachment_describe(attachment));
}

static void attach_to_named(struct visit *self)
{
    const char *dot = strchr(self->name, '.');
    if (!dot) {
        refuse_missing(self, "kernelspec", self->name);
        return;
    }
    json_t *sandbox_id = json_bytes(self->name, (size_t)(dot - self->name));
    call_then(self, "attach_frontend", json_pack("{so so}", "sandbox_id", sandbox_id, "context_id", json_text(dot + 1)),
              on_attached);
}

static json_t *new_context_args(const struct visit *self)
{
    return json_pack("{ss ss}", "sandbox_id", self->new_sandbox_id, "context_id", NEW_CONTEXT);
}

static void on_context_made(struct visit *self, const json_t *unused)
{
    (void)unused;
    call_then(self, "attach_frontend", new_context_args(self), on_attached);
}

static void on_sandbox_made(struct visit *self, const json_t *made)
{
    self->new_sandbox_id = xstrdup(json_get_text(made, "sandbox_id"));
    struct sandbox *sandbox = registry_find(self->exchange.broker->registry, self->new_sandbox_id);
    if (sandbox && sandbox_context(sandbox, NEW_CONTEXT))
        on_context_made(self, NULL);
    else
        call_then(self, "create_context", new_context_args(self), on_context_made);
}

/* The body's `env` is ignored: older clients send the user's whole environment. */
static void on_start_body(struct exchange *exchange, json_t *body)
{
    struct visit *self = visit_of(exchange);
    const char *name = json_get_text(body, "name");
    json_auto_t *specs = NULL;
    name = name && *name ? name : NEW_SANDBOX_SPEC;
    if (self->scope && strcmp(name, NEW_SANDBOX_SPEC) == 0) {
        specs = visible_specs(self);
        if (!specs)
            return;
        name = json_get_text(specs, "default");
    }
    self->name = xstrdup(name);
    if (strcmp(name, NEW_SANDBOX_SPEC) == 0)
        call_then(self, "create_sandbox", json_pack("{s{ss}}", "metadata", "created_by", JUPYTER_DOOR),
                  on_sandbox_made);
    else
        attach_to_named(self);
}

static void start_kernel(struct visit *self)
{
    http_read_json(self->exchange.request, 0);
}

/* A kernelspec's name in place of an id attaches for as long as the socket is open. */
static void open_channels(struct visit *self)
{
    struct error err;
    if (!strchr(self->name, '.')) {
        struct attachment *attachment = named_attachment(self);
        if (attachment)
            open_socket(self, attachment);
    } else if (websocket_check_request(self->exchange.request, &err) < 0) {
        http_refuse(self->exchange.request, &err);
    } else {
        self->opens_socket = true;
        attach_to_named(self);
    }
}

/* Kernels */

static void list_kernels(struct visit *self)
{
    json_t *models = json_array();
    list_each (attachment, &self->attachments->all, struct attachment, link)
        if (attachments_find(self->attachments, self->exchange.principal, attachment->id))
            json_array_append_new(models, attachment_describe(attachment));
    reply(self, 200, models);
}

static void send_model(struct visit *self, const json_t *unused)
{
    (void)unused;
    struct attachment *attachment = named_attachment(self);
    if (attachment)
        reply(self, 200, attachment_describe(attachment));
}

static void send_nothing(struct visit *self, const json_t *unused)
{
    (void)unused;
    reply(self, 204, NULL);
}

static void get_kernel(struct visit *self)
{
    send_model(self, NULL);
}

static void delete_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (!attachment)
        return;
    if (attachment->owns_sandbox)
        call_then(self, "delete_sandbox", json_pack("{ss}", "sandbox_id", attachment->hub->sandbox->id), send_nothing);
    else
        send_nothing(self, NULL);
    attachment_remove(attachment, "the frontend has detached");
}

static void interrupt_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (attachment && connections_withdraw_cells(attachment))
        send_nothing(self, NULL);
    else if (attachment)
        call_then(self, "interrupt_context", hub_args(attachment->hub), send_nothing);
}

static void restart_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (!attachment)
        return;
    connections_drop_requests(attachment);
    attachment->restarting = self->restarts = true;
    call_then(self, "restart_context", hub_args(attachment->hub), send_model);
}

static void get_version(struct visit *self)
{
    reply(self, 200, json_pack("{ss}", "version", CELLBLOCK_VERSION));
}

/* Routing */

static const struct route {
    const char *method;
    const char *before, *after; /* What follows /api. With `after`, a name stands between the two. */
    void (*handle)(struct visit *self);
} routes[] = {
    { "GET", "", NULL, get_version },
    { "GET", "/kernelspecs", NULL, list_specs },
    { "GET", "/kernelspecs/", "", get_spec },
    { "GET", "/kernels", NULL, list_kernels },
    { "POST", "/kernels", NULL, start_kernel },
    { "GET", "/kernels/", "", get_kernel },
    { "DELETE", "/kernels/", "", delete_kernel },
    { "POST", "/kernels/", "/interrupt", interrupt_kernel },
    { "POST", "/kernels/", "/restart", restart_kernel },
    { "GET", "/kernels/", "/channels", open_channels },
};

static bool take_route(struct visit *self, const struct route *route, const char *path)
{
    size_t size = strlen(route->before);
    if (!http_method_is(self->exchange.request, route->method) || strncmp(path, route->before, size) != 0)
        return false;
    const char *rest = path + size;
    size_t name_size = route->after ? strcspn(rest, "/") : 0;
    if (strcmp(rest + name_size, route->after ? route->after : "") != 0)
        return false;
    if (route->after)
        self->name = xmemdup(rest, name_size);
    route->handle(self);
    return true;
}

static void route_request(struct visit *self)
{
    const char *path = http_path(self->exchange.request);
    const char *api = strstr(path, API_PREFIX "/");
    if (api && api > path)
        self->scope = xmemdup(path + 1, (size_t)(api - path) - 1);
    api = api ? api : path;
    if (strncmp(api, API_PREFIX, strlen(API_PREFIX)) == 0)
        for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
            if (take_route(self, route, api + strlen(API_PREFIX)))
                return;
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "the Jupyter gateway has no route %s %s", http_method(self->exchange.request), path);
    http_refuse(self->exchange.request, &err);
}

static void on_done(struct exchange *exchange, int status, const json_t *result)
{
    (void)status;
    visit_of(exchange)->next(visit_of(exchange), result);
}

static void handle(void *arg, struct http_request *request)
{
    static const struct exchange_hooks hooks = {
        .json = on_start_body, .done = on_done, .failed = on_failed, .release = release
    };
    struct jupyter_door *door = arg;
    struct visit *self = xnew(struct visit);
    self->attachments = &door->attachments;
    exchange_begin(&self->exchange, door->attachments.broker, request, JUPYTER_DOOR, &hooks);
    /* A script in a browser cannot add a header to a WebSocket. */
    const char *key = http_api_key(request);
    if (exchange_authenticate(&self->exchange, key ? key : http_query(request, "token")))
        route_request(self);
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return json_pack("{ss so}", "reason", err->code, "message", json_text(err->message));
}

struct jupyter_door *jupyter_door_new(struct broker *broker, struct http_server *server)
{
    struct jupyter_door *self = xnew(struct jupyter_door);
    attachments_init(&self->attachments, broker);
    http_server_mount(
        server,
        &(struct http_mount){ .prefix = "/jupyter", .handle = handle, .arg = self, .describe_error = describe_error });
    return self;
}

void jupyter_door_destroy(struct jupyter_door **self)
{
    struct jupyter_door *door = take_ptr(self);
    if (door)
        attachments_free(&door->attachments);
    free(door);
}
