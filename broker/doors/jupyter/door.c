/* The Jupyter kernel gateway API, at the root, at /jupyter and, narrowed to one sandbox, at /jupyter/SANDBOX_ID. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/jupyter/connection.h"
#include "broker/doors/jupyter/documents.h"
#include "broker/doors/jupyter/kernels.h"
#include "broker/doors/jupyter/specs.h"
#include "broker/doors/visit.h"

#include <string.h>

/* The kernel's id or the kernelspec's name, from the path. */
static const char *name_of(const struct visit *self)
{
    return json_get_text(self->params, "name");
}

static void refuse_missing(struct visit *self, const char *what)
{
    visit_refuse_with(self, ERR_NOT_FOUND, "there is no %s named %s", what, name_of(self));
}

/* NULL if the request has been refused. */
static struct attachment *named_attachment(struct visit *self)
{
    struct attachment *attachment = attachments_find(self->shared, self->chain.principal, name_of(self));
    if (!attachment)
        refuse_missing(self, "kernel");
    return attachment;
}

/* Kernelspecs */

static void find_specs(struct visit *self, void (*done)(struct visit *, const json_t *))
{
    visit_call(self, "list_attachable", json_pack("{sO*}", "only", json_object_get(self->params, "scope")),
               (struct step){ .done = done });
}

static json_t *specs_of(const struct visit *self, const json_t *found)
{
    return specs_describe(json_object_get(found, "contexts"), json_object_get(self->params, "environments"),
                          !json_object_get(self->params, "scope"));
}

static void on_specs_found(struct visit *self, const json_t *found)
{
    json_auto_t *specs = specs_of(self, found);
    json_t *wanted = name_of(self) ? json_object_get(json_object_get(specs, "kernelspecs"), name_of(self)) : specs;
    if (wanted)
        http_reply_json(self->request, 200, wanted);
    else
        refuse_missing(self, "kernelspec");
}

static void on_environments_listed(struct visit *self, const json_t *listed)
{
    json_object_set(self->params, "environments", json_object_get(listed, "environments"));
    find_specs(self, on_specs_found);
}

/* A key that may not list environments still has its other kernelspecs. */
static void on_environments_refused(struct visit *self, const struct error *err)
{
    (void)err;
    find_specs(self, on_specs_found);
}

static void get_specs(struct visit *self)
{
    visit_call(self, "list_environments", NULL,
               (struct step){ .done = on_environments_listed, .failed = on_environments_refused });
}

/* Attaching */

/* On false the request has been refused. Otherwise it is the connection's, and the visit is gone. */
static bool open_socket(struct visit *self, struct attachment *attachment)
{
    struct error err;
    if (connection_open(attachment, self->request, &err) < 0) {
        visit_refuse(self, &err);
        return false;
    }
    visit_free(self);
    return true;
}

static void on_started(struct visit *self, struct attachment *attachment, const json_t *kernel)
{
    visit_reply(self, 201, attachment_describe(attachment, kernel));
}

/* The body's `env` is ignored: older clients send the user's whole environment. */
static void on_start_body(struct visit *self)
{
    kernels_start(self, json_get_text(self->body, "name"), on_started);
}

static void start_kernel(struct visit *self)
{
    visit_read_json(self, on_start_body);
}

static void on_started_for_socket(struct visit *self, struct attachment *attachment, const json_t *kernel)
{
    (void)kernel;
    attachment->for_one_socket = true;
    if (!open_socket(self, attachment))
        attachment_remove(attachment, "");
}

/* A kernelspec's name in place of an id attaches for as long as the socket is open. */
static void open_channels(struct visit *self)
{
    struct error err;
    if (!strchr(name_of(self), '.')) {
        struct attachment *attachment = named_attachment(self);
        if (attachment)
            open_socket(self, attachment);
    } else if (websocket_check_request(self->request, &err) < 0) {
        visit_refuse(self, &err);
    } else {
        kernels_start(self, name_of(self), on_started_for_socket);
    }
}

/* Kernels */

static void add_kernel(json_t *models, const struct attachment *attachment, const json_t *kernel)
{
    json_array_append_new(models, attachment_describe(attachment, kernel));
}

static void list_kernels(struct visit *self)
{
    kernels_list(self, add_kernel);
}

static void on_described(struct visit *self, const json_t *kernel)
{
    struct attachment *attachment = named_attachment(self);
    if (attachment)
        visit_reply(self, 200, attachment_describe(attachment, kernel));
}

static void get_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (attachment)
        visit_call(self, "describe_kernel", hub_args(attachment->hub), (struct step){ .done = on_described });
}

static void send_nothing(struct visit *self, const json_t *unused)
{
    (void)unused;
    visit_reply(self, 204, NULL);
}

static void delete_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (attachment)
        kernels_delete(self, attachment, send_nothing);
}

static void interrupt_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (attachment && connections_withdraw_cells(attachment))
        send_nothing(self, NULL);
    else if (attachment)
        visit_call(self, "interrupt_context", hub_args(attachment->hub), (struct step){ .done = send_nothing });
}

static void end_restart(void *visit)
{
    struct visit *self = visit;
    struct attachment *attachment = attachments_find(self->shared, self->chain.principal, name_of(self));
    if (attachment)
        attachment->restarting = false;
}

static void on_restarted(struct visit *self, const json_t *unused)
{
    (void)unused;
    get_kernel(self);
}

static void restart_kernel(struct visit *self)
{
    struct attachment *attachment = named_attachment(self);
    if (!attachment)
        return;
    connections_drop_requests(attachment);
    attachment->restarting = true;
    self->state = self;
    self->free_state = end_restart;
    visit_call(self, "restart_context", hub_args(attachment->hub), (struct step){ .done = on_restarted });
}

static void get_version(struct visit *self)
{
    visit_reply(self, 200, json_pack("{ss}", "version", CELLBLOCK_VERSION));
}

/* The door */

/* A script in a browser cannot add a header to a WebSocket. */
static bool admit(struct visit *self)
{
    const char *key = http_api_key(self->request);
    return visit_authenticate(self, key ? key : http_query(self->request, "token"));
}

static void refuse_route(struct visit *self)
{
    if (admit(self))
        visit_refuse_with(self, ERR_NOT_FOUND, "the Jupyter gateway has no route %s %s", http_method(self->request),
                          http_path(self->request));
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return json_pack("{ss so}", "reason", err->code, "message", json_text(err->message));
}

static void *open_door(struct broker *broker)
{
    struct attachments *attachments = xnew(struct attachments);
    attachments_init(attachments, broker);
    return attachments;
}

static void close_door(void *attachments)
{
    attachments_free(attachments);
    free(attachments);
}

// clang-format off
#define ROUTE(method, path, handler) \
    { method, "/api" path, .handle = (handler) }, { method, "/{scope}/api" path, .handle = (handler) }
// clang-format on

static const struct route routes[] = {
    ROUTE("GET", "", get_version),
    ROUTE("GET", "/kernelspecs", get_specs),
    ROUTE("GET", "/kernelspecs/{name}", get_specs),
    ROUTE("GET", "/kernels", list_kernels),
    ROUTE("POST", "/kernels", start_kernel),
    ROUTE("GET", "/kernels/{name}", get_kernel),
    ROUTE("DELETE", "/kernels/{name}", delete_kernel),
    ROUTE("POST", "/kernels/{name}/interrupt", interrupt_kernel),
    ROUTE("POST", "/kernels/{name}/restart", restart_kernel),
    ROUTE("GET", "/kernels/{name}/channels", open_channels),
    ROUTE("GET", "/sessions", documents_list),
    ROUTE("POST", "/sessions", documents_open),
    ROUTE("GET", "/sessions/{name}", documents_get),
    ROUTE("PATCH", "/sessions/{name}", documents_change),
    ROUTE("DELETE", "/sessions/{name}", documents_close),
    { 0 },
};

const struct door jupyter_door = {
    .name = JUPYTER_DOOR,
    .prefixes = { "/jupyter" },
    .unmounted = "/api",
    .routes = { routes },
    .open = open_door,
    .close = close_door,
    .admit = admit,
    .unrouted = refuse_route,
    .describe_error = describe_error,
};
