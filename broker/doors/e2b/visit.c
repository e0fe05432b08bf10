#include "broker/doors/e2b/visit.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/audit/audit.h"
#include "broker/doors/e2b/credentials.h"
#include "broker/doors/e2b/frames.h"
#include "broker/sandboxes/registry.h"

#include <stdio.h>
#include <string.h>

static struct visit *visit_of(struct exchange *exchange)
{
    return container_of(exchange, struct visit, exchange);
}

static json_t *parse_body(enum plane plane, const char *data, size_t size, struct error *err)
{
    if (plane == PLANE_RPC_STREAM) {
        struct frame frame;
        if (frame_parse(data, size, size, &frame) != FRAME_WHOLE || frame.flags != 0 || frame.total_size != size) {
            error_set(err, ERR_INVALID, "the body must be one uncompressed Connect frame of JSON");
            return NULL;
        }
        data = frame.data;
        size = frame.size;
    }
    json_auto_t *body = size == 0 ? json_object() : json_parse_request(data, size, err);
    if (!body)
        return NULL;
    if (json_is_null(body))
        return json_object();
    if (!json_is_object(body)) {
        error_set(err, ERR_INVALID, "the body must be a JSON object");
        return NULL;
    }
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe (body, next, key, value)
        if (json_is_null(value))
            json_object_del(body, key);
    return take_ptr(&body);
}

static void on_content(struct exchange *exchange, const char *data, size_t size)
{
    struct visit *self = visit_of(exchange);
    struct error err;
    self->body = parse_body(self->plane, data, size, &err);
    if (self->body)
        self->route->handle(self);
    else
        visit_refuse(self, &err);
}

static bool on_chunk(struct exchange *exchange, const char *data, size_t size)
{
    struct visit *self = visit_of(exchange);
    return !self->refused && self->reader->chunk(self, data, size);
}

static void on_chunks_ended(struct exchange *exchange)
{
    struct visit *self = visit_of(exchange);
    if (!self->refused)
        self->reader->ended(self);
}

static void on_wants_upload(struct exchange *exchange)
{
    struct visit *self = visit_of(exchange);
    if (!self->refused)
        self->reader->wants_upload(self);
}

static void on_event(struct exchange *exchange, const json_t *event)
{
    struct visit *self = visit_of(exchange);
    if (self->step.event && !self->refused)
        self->step.event(self, json_get_text(event, "type"), event);
}

static void on_done(struct exchange *exchange, int status, const json_t *reply)
{
    (void)status;
    struct visit *self = visit_of(exchange);
    if (self->refused)
        return;
    if (self->step.done)
        self->step.done(self, reply);
    else if (self->plane == PLANE_RPC)
        visit_reply(self, 200, json_object());
    else
        visit_reply(self, 204, NULL);
}

static void on_failed(struct exchange *exchange, const struct error *err)
{
    struct visit *self = visit_of(exchange);
    if (self->step.failed && !self->refused)
        self->step.failed(self, err);
    else
        visit_refuse(self, err);
}

static void on_release(struct exchange *exchange)
{
    auto_free struct visit *self = visit_of(exchange);
    if (self->state)
        self->free_state(self->state);
    json_decref(self->body);
    json_decref(self->kept);
    free(self->parameter);
}

static int enter_sandbox(struct visit *self, struct error *err)
{
    struct broker *broker = self->door->broker;
    struct sandbox *sandbox = self->plane == PLANE_FILES && http_query(self->request, "signature")
                                  ? credentials_check_signature(broker, self->request, err)
                                  : credentials_check_token(broker, self->request, err);
    if (!sandbox && err->kind == ERR_UNAUTHENTICATED)
        audit_refusal(broker->audit, &(struct audit_subject){ .door = self->exchange.door }, err);
    if (!sandbox)
        return -1;
    snprintf(self->sandbox_id, sizeof self->sandbox_id, "%s", sandbox->id);
    self->home = sandbox->record.home;
    self->exchange.principal = principal_ref(sandbox->owner);
    return credentials_check_user(self->request, err);
}

void visit_begin(struct e2b_door *door, struct http_request *request, const struct route *route, char *parameter)
{
    static const struct exchange_hooks hooks = {
        .content = on_content,
        .chunk = on_chunk,
        .chunks_ended = on_chunks_ended,
        .wants_upload = on_wants_upload,
        .event = on_event,
        .done = on_done,
        .failed = on_failed,
        .release = on_release,
    };
    struct visit *self = xnew(struct visit);
    *self = (struct visit){ .request = request, .door = door, .route = route, .plane = route->plane };
    self->parameter = parameter;
    exchange_begin(&self->exchange, door->broker, request, "e2b", &hooks);

    struct error err;
    if (self->plane == PLANE_CONTROL && !exchange_authenticate(&self->exchange, http_api_key(request)))
        return;
    if (self->plane != PLANE_CONTROL && enter_sandbox(self, &err) < 0)
        visit_refuse(self, &err);
    else if (route->unsupported)
        visit_refuse_with(self, ERR_UNSUPPORTED, "%s", route->unsupported);
    else if (route->reads_own_body)
        route->handle(self);
    else
        http_read_all(request, 0);
}

void visit_call_global(struct visit *self, const char *operation, json_t *args, struct step step)
{
    self->step = step;
    exchange_call(&self->exchange, operation, args, &step.options);
}

void visit_call(struct visit *self, const char *operation, json_t *args, struct step step)
{
    json_t *all = args ? args : json_object();
    json_object_set_new(all, "sandbox_id",
                        json_text(self->plane == PLANE_CONTROL ? self->parameter : self->sandbox_id));
    visit_call_global(self, operation, all, step);
}

struct sandbox *visit_sandbox(const struct visit *self)
{
    return registry_find(self->door->broker->registry, self->sandbox_id);
}

json_t *visit_timeout_s(const struct visit *self)
{
    const long long longest_ms = 30LL * 24 * 3600 * 1000;
    const char *header = http_header(self->request, "Connect-Timeout-Ms");
    long long timeout_ms = header ? strtoll(header, NULL, 10) : 0;
    return timeout_ms > 0 && timeout_ms <= longest_ms ? json_real((double)timeout_ms / 1000) : NULL;
}
