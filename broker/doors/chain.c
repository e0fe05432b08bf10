#include "broker/doors/chain.h"

#include "base/list.h"
#include "base/memory.h"
#include "broker/access/access.h"

#include <assert.h>

static void on_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    struct chain *self = container_of(sink, struct chain, sink);
    self->call = NULL;
    if (self->next)
        self->next(self, status, reply, err);
}

void chain_init(struct chain *self, struct broker *broker, const char *door, struct principal *principal,
                const char *request_id)
{
    *self = (struct chain){ .broker = broker, .door = door, .request_id = xstrdup(request_id), .sink.done = on_done };
    self->principal = principal ? principal_ref(principal) : NULL;
}

void chain_branch(struct chain *self, const struct chain *from)
{
    chain_init(self, from->broker, from->door, from->principal, from->request_id);
    self->scope = json_incref(from->scope);
}

void chain_free(struct chain *self)
{
    chain_leave(self);
    principal_unref(&self->principal);
    json_decref(self->scope);
    free(self->request_id);
}

void chain_start(struct chain *self, const char *operation, struct call_request request, chain_next_fn *next)
{
    static struct chain unheard = { .sink.done = on_done };
    json_auto_t *args = request.args ? request.args : json_object();
    json_object_update(args, self->scope);
    request.operation = operation_named(operation);
    request.args = args;
    request.principal = self->principal;
    request.door = self->door;
    request.request_id = self->request_id;
    struct chain *heir = next ? self : &unheard;
    assert(request.operation && !(next && self->call));
    heir->next = next;
    heir->call = call_start(self->broker, &request, &heir->sink);
}

void chain_call(struct chain *self, const char *operation, json_t *args, chain_next_fn *next)
{
    chain_start(self, operation, (struct call_request){ .args = args }, next);
}

void chain_leave(struct chain *self)
{
    if (self->call)
        call_leave(take_ptr(&self->call));
}
