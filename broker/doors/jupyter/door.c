/* The Jupyter kernel gateway API, at /jupyter and, narrowed to one sandbox, at /jupyter/SANDBOX_ID. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/jupyter/connection.h"
#include "broker/doors/jupyter/specs.h"
#include "broker/doors/visit.h"

#include <string.h>

#define NEW_CONTEXT "python"

/* The kernel's id or the kernelspec's name, from the path or the body. */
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

/* Attaching. A sandbox that the visit has made is `kept`, until an attachment takes it over. */

static void discard_new_sandbox(void *visit)
{
    struct visit *self = visit;
    if (self->kept)
        chain_call(&self->chain, "discard_sandbox", json_pack("{so}", "sandbox_id", take_ptr(&self->kept)), NULL);
}

static void on_attach_failed(struct visit *self, const struct error *err)
{
    discard_new_sandbox(self);
    visit_refuse(self, err);
}

/* On false the request has been refused. Otherwise it is the connection's, and the visit is gone. */
static bool open_socket(struct visit *self, struct attachment *attachment)
{
    struct error err;
    if (connection_check(attachment, self->request, &err) < 0) {
        visit_refuse(self, &err);
        return false;
    }
    connection_open(attachment, self->request);
    visit_free(self);
    return true;
}

static void on_attached(struct visit *self, const json_t *kernel)
{
    struct error err;
    struct attachment *attachment =
        attachments_add(self->shared, self->chain.principal, json_get_text(kernel, "sandbox_id"),
                        json_get_text(kernel, "context_id"), name_of(self), &err);
    if (!attachment) {
        on_attach_failed(self, &err);
        return;
    }
    attachment->owns_sandbox = self->kept != NULL;
    json_decref(take_ptr(&self->kept));
    attachment->for_one_socket = http_method_is(self->request, "GET");
    if (!attachment->for_one_socket)
        visit_reply(self, 201, attachment_describe(attachment, kernel));
    else if (!open_socket(self, attachment))
        attachment_remove(attachment, "");
}

static void attach_to_named(struct visit *self)
{
    const char *name = name_of(self), *dot = strchr(name, '.');
    if (dot)
        visit_call(self, "attach_frontend",
                   json_pack("{so so}", "sandbox_id", json_bytes(name, (size_t)(dot - name)), "context_id",
                             json_text(dot + 1)),
                   (struct step){ .done = on_attached });
    else
        refuse_missing(self, "kernelspec");
}

static void call_on_new_context(struct visit *self, const char *operation, void (*done)(struct visit *, const json_t *))
{
    visit_call(self, operation, json_pack("{sO ss}", "sandbox_id", self->kept, "context_id", NEW_CONTEXT),
               (struct step){ .done = done, .failed = on_attach_failed });
}

static void on_context_made(struct visit *self, const json_t *unused)
{
    (void)unused;
    call_on_new_context(self, "attach_frontend", on_attached);
}

static void on_context_probed(struct visit *self, const json_t *probed)
{
    if (json_get_bool(probed, "exists"))
        on_context_made(self, NULL);
    else
        call_on_new_context(self, "create_context", on_context_made);
}

static void on_sandbox_made(struct visit *self, const json_t *made)
{
    self->kept = json_incref(json_object_get(made, "sandbox_id"));
    self->state = self;
    self->free_state = discard_new_sandbox;
    call_on_new_context(self, "probe_context", on_context_probed);
}

static void attach_to_default(struct visit *self, const json_t *found)
{
    json_auto_t *specs = specs_of(self, found);
    json_object_set(self->params, "name", json_object_get(specs, "default"));
    attach_to_named(self);
}

static void on_sandbox_refused(struct visit *self, const struct error *err)
{
    if (strcmp(err->code, "environment_not_found") == 0)
        refuse_missing(self, "kernelspec");
    else
        visit_refuse(self, err);
}

/* The body's `env` is ignored: older clients send the user's whole environment. */
static void on_start_body(struct visit *self)
{
    const char *name = json_get_text(self->body, "name");
    json_object_set_new(self->params, "name", json_text(name && *name ? name : NEW_SANDBOX_SPEC));
    const char *environment = strcmp(name_of(self), NEW_SANDBOX_SPEC) != 0 ? name_of(self) : NULL;
    bool is_scoped = json_object_get(self->params, "scope");
    if (environment && (is_scoped || strchr(environment, '.')))
        attach_to_named(self);
    else if (is_scoped)
        find_specs(self, attach_to_default);
    else
        visit_call(self, "create_sandbox",
                   json_pack("{s{ss} ss*}", "metadata", "created_by", JUPYTER_DOOR, "environment", environment),
                   (struct step){ .done = on_sandbox_made, .failed = on_sandbox_refused });
}

static void start_kernel(struct visit *self)
{
    visit_read_json(self, on_start_body);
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
        attach_to_named(self);
    }
}

/* Kernels */

static void list_next(struct visit *self);

/* `kept` has the models so far, and then the ids that are still to be described. */
static void on_listed(struct visit *self, const json_t *kernel)
{
    size_t *at = self->state;
    const char *id = json_string_value(json_array_get(self->kept, *at));
    const struct attachment *attachment = attachments_find(self->shared, self->chain.principal, id);
    if (attachment && kernel)
        json_array_set_new(self->kept, (*at)++, attachment_describe(attachment, kernel));
    else
        json_array_remove(self->kept, *at);
    list_next(self);
}

static void on_unlisted(struct visit *self, const struct error *err)
{
    (void)err;
    on_listed(self, NULL);
}

static void list_next(struct visit *self)
{
    const size_t *at = self->state;
    for (; *at < json_array_size(self->kept); json_array_remove(self->kept, *at)) {
        const char *id = json_string_value(json_array_get(self->kept, *at));
        const struct attachment *attachment = attachments_find(self->shared, self->chain.principal, id);
        if (attachment) {
            visit_call(self, "describe_kernel", hub_args(attachment->hub),
                       (struct step){ on_listed, .failed = on_unlisted });
            return;
        }
    }
    visit_reply(self, 200, take_ptr(&self->kept));
}

static void list_kernels(struct visit *self)
{
    const struct attachments *attachments = self->shared;
    self->kept = json_array();
    self->state = xnew(size_t);
    self->free_state = free;
    list_each (attachment, &attachments->all, struct attachment, link)
        json_array_append_new(self->kept, json_string(attachment->id));
    list_next(self);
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
    if (!attachment)
        return;
    json_t *sandbox_id = json_object_get(attachment->hub->chain.scope, "sandbox_id");
    if (attachment->owns_sandbox)
        visit_call(self, "delete_sandbox", json_pack("{sO}", "sandbox_id", sandbox_id),
                   (struct step){ .done = send_nothing });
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
    { 0 },
};

const struct door jupyter_door = {
    .name = JUPYTER_DOOR,
    .prefixes = { "/jupyter" },
    .routes = { routes },
    .open = open_door,
    .close = close_door,
    .admit = admit,
    .unrouted = refuse_route,
    .describe_error = describe_error,
};
