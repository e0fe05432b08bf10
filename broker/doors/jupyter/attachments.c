#include "broker/doors/jupyter/attachments.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/calls/frontend.h"

#include <stdio.h>
#include <string.h>

#define MAX_ATTACHMENTS_PER_CONTEXT 32
/* Jupyter Server routes only ids that have as many groups as a UUID. */
#define ID_GROUPS 5
#define ID_GROUP_SIZE 9
#define END_OF_FILE "\x04"

static void send_to_kernel(struct hub *self, enum jmsg_channel channel, const char *type, json_t *parent,
                           json_t *content)
{
    auto_jmsg struct jmsg *message = jmsg_new(type, JUPYTER_DOOR, parent, content);
    struct frontend_cell cell = { message, channel };
    if (!self->has_ended)
        chain_start(&self->chain, "pass_frontend_message", (struct call_request){ .frontend = &cell }, NULL);
}

bool frontend_is_addressee(const struct frontend *self, const struct jmsg *message)
{
    const char *session = json_get_text(message->parent, "session");
    return self->attachment && session && json_object_get(self->sessions, session);
}

void hub_end_input(struct hub *self)
{
    auto_jmsg struct jmsg *request = take_ptr(&self->input_request);
    if (request)
        send_to_kernel(self, JMSG_STDIN, "input_reply", request->header, json_pack("{ss}", "value", END_OF_FILE));
}

void hub_release_kernel(struct hub *self)
{
    bool is_debugged = false, is_asked = false;
    list_each (frontend, &self->frontends, struct frontend, link) {
        if (frontend->is_away)
            continue;
        is_debugged |= frontend->attachment && frontend->attachment->debugs;
        is_asked |= self->input_request && frontend_is_addressee(frontend, self->input_request);
    }
    if (!is_asked)
        hub_end_input(self);
    if (is_debugged || !self->debugging)
        return;
    self->debugging = false;
    send_to_kernel(self, JMSG_CONTROL, "debug_request", NULL,
                   json_pack("{si ss ss s{sb sb}}", "seq", 0, "type", "request", "command", "disconnect", "arguments",
                             "restart", false, "terminateDebuggee", false));
}

static void on_message(struct sink *sink, enum jmsg_channel channel, struct jmsg *message)
{
    struct hub *self = container_of(sink, struct hub, chain.sink);
    bool asks = channel == JMSG_STDIN && jmsg_is(message, "input_request");
    if (asks || jmsg_is(message, "execute_reply")) {
        jmsg_unref(&self->input_request);
        self->input_request = asks ? jmsg_ref(message) : NULL;
    }
    list_each (frontend, &self->frontends, struct frontend, link)
        frontend->hooks->deliver(frontend, channel, message);
    if (asks)
        hub_release_kernel(self);
}

static void announce(struct hub *self, const char *state)
{
    /* A frontend takes a restart that it is told of for a crash. */
    list_each (frontend, &self->frontends, struct frontend, link)
        if (frontend->attachment && !frontend->attachment->restarting)
            outlet_status(&frontend->outlet, NULL, state);
}

static void forget_context(struct hub *self)
{
    if (self->has_ended)
        return;
    self->has_ended = true;
    chain_leave(&self->chain);
    map_remove(&self->owner->hubs_by_name, self->name);
}

static void end_hub(struct hub *self, const char *reason)
{
    hub_ref(self);
    forget_context(self);
    list_each (attachment, &self->attachments, struct attachment, hub_link)
        attachment_remove(attachment, reason);
    hub_unref(&self);
}

static void on_event(struct sink *sink, const json_t *event)
{
    struct hub *self = container_of(sink, struct hub, chain.sink);
    const char *type = json_get_text(event, "type");
    if (strcmp(type, "context_ended") == 0) {
        announce(self, "dead");
        end_hub(self, "the context has ended");
    } else if (strcmp(type, "kernel_ready") == 0) {
        announce(self, json_get_bool(event, "busy") ? "busy" : "idle");
    } else if (strcmp(type, "accepted") != 0) {
        /* A rollback needs no announcement, unless a debugger has to start over. */
        if (strcmp(type, "kernel_lost") == 0 || self->debugging)
            announce(self, "restarting");
        self->debugging = false;
        jmsg_unref(&self->input_request);
    }
}

static void on_followed(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status, (void)reply;
    end_hub(container_of(chain, struct hub, chain), err ? "the context has ended" : "the server is stopping");
}

/* Returns a new reference. */
static struct hub *hub_for(struct attachments *owner, const char *sandbox_id, const char *context_id)
{
    auto_free char *name = xasprintf("%s.%s", sandbox_id, context_id);
    struct hub *self = map_get(&owner->hubs_by_name, name);
    if (self)
        return hub_ref(self);
    self = xnew(struct hub);
    self->owner = owner;
    self->name = take_ptr(&name);
    chain_init(&self->chain, owner->broker, JUPYTER_DOOR, access_local_admin(owner->broker->access), NULL);
    self->chain.scope = json_pack("{ss ss}", "sandbox_id", sandbox_id, "context_id", context_id);
    self->chain.sink.message = on_message;
    self->chain.sink.event = on_event;
    list_init(&self->attachments);
    list_init(&self->frontends);
    list_append(&owner->hubs, &self->link);
    map_put(&owner->hubs_by_name, self->name, self);
    chain_call(&self->chain, "follow_context", NULL, on_followed);
    return hub_ref(self);
}

struct hub *hub_ref(struct hub *self)
{
    self->references++;
    return self;
}

void hub_unref(struct hub **self)
{
    struct hub *hub = take_ptr(self);
    if (!hub || --hub->references > 0)
        return;
    forget_context(hub);
    list_remove(&hub->link);
    chain_free(&hub->chain);
    jmsg_unref(&hub->input_request);
    free(hub->name);
    free(hub);
}

json_t *hub_args(const struct hub *self)
{
    return json_copy(self->chain.scope);
}

static json_int_t count_connections(const struct attachment *self)
{
    json_int_t count = 0;
    list_each (frontend, &self->hub->frontends, struct frontend, link)
        count += frontend->attachment == self && frontend->outlet.socket;
    return count;
}

static int make_room(struct hub *self, struct error *err)
{
    size_t count = 0;
    struct attachment *unused = NULL;
    list_each (attachment, &self->attachments, struct attachment, hub_link) {
        count++;
        if (!unused && !attachment->owns_sandbox && count_connections(attachment) == 0)
            unused = attachment;
    }
    if (count < MAX_ATTACHMENTS_PER_CONTEXT)
        return 0;
    if (!unused)
        return error_set(err, ERR_RATE_LIMITED, "the context has %zu frontends attached, which is the limit", count);
    attachment_remove(unused, "");
    return 0;
}

/* The id starts with the sandbox id's node prefix, by which a proxy routes. */
void attachment_make_id(const struct attachment *self, char out[ATTACHMENT_ID_SIZE])
{
    const char *sandbox_id = json_get_text(self->hub->chain.scope, "sandbox_id");
    const char *dash = strrchr(sandbox_id, '-');
    size_t size = (size_t)snprintf(out, NODE_PREFIX_SIZE, "%.*s", dash ? (int)(dash - sandbox_id) : 1, sandbox_id);
    size_t groups = 1;
    for (const char *at = out; *at; at++)
        groups += *at == '-';
    do {
        out[size] = '-';
        random_hex(out + size + 1, ID_GROUP_SIZE);
        size += ID_GROUP_SIZE;
    } while (++groups < ID_GROUPS);
}

struct attachment *attachments_add(struct attachments *self, struct principal *principal, const char *sandbox_id,
                                   const char *context_id, const char *spec_name, struct error *err)
{
    struct hub *hub = hub_for(self, sandbox_id, context_id);
    if (make_room(hub, err) < 0) {
        hub_unref(&hub);
        return NULL;
    }
    struct attachment *attachment = xnew(struct attachment);
    attachment->hub = hub;
    do
        attachment_make_id(attachment, attachment->id);
    while (map_get(&self->by_id, attachment->id));
    attachment->spec_name = xstrdup(spec_name);
    attachment->principal = principal_ref(principal);
    attachment->documents = json_object();
    list_append(&hub->attachments, &attachment->hub_link);
    list_append(&self->all, &attachment->link);
    map_put(&self->by_id, attachment->id, attachment);
    return attachment;
}

struct attachment *attachments_find(const struct attachments *self, const struct principal *principal, const char *id)
{
    struct attachment *attachment = map_get(&self->by_id, id);
    return attachment && strcmp(attachment->principal->key_id, principal->key_id) == 0 ? attachment : NULL;
}

void attachment_remove(struct attachment *self, const char *reason)
{
    list_each (frontend, &self->hub->frontends, struct frontend, link)
        if (frontend->attachment == self)
            frontend->hooks->detach(frontend, reason);
    map_remove(&self->hub->owner->by_id, self->id);
    list_remove(&self->link);
    list_remove(&self->hub_link);
    hub_unref(&self->hub);
    principal_unref(&self->principal);
    json_decref(self->documents);
    free(self->spec_name);
    free(self);
}

json_t *attachment_describe(const struct attachment *self, const json_t *kernel)
{
    json_t *model = json_pack("{ss ss sO sO sI}", "id", self->id, "name", self->spec_name, "last_activity",
                              json_object_get(kernel, "last_activity"), "execution_state",
                              json_object_get(kernel, "execution_state"), "connections", count_connections(self));
    json_object_update(model, self->hub->chain.scope);
    return model;
}

void attachments_init(struct attachments *self, struct broker *broker)
{
    *self = (struct attachments){ .broker = broker };
    list_init(&self->all);
    list_init(&self->hubs);
}

void attachments_free(struct attachments *self)
{
    list_each (hub, &self->hubs, struct hub, link) {
        struct hub *held = hub_ref(hub);
        end_hub(hub, "the server is stopping");
        list_each (frontend, &hub->frontends, struct frontend, link)
            frontend->hooks->abandon(frontend);
        /* A connection that is still parsing outlives the door, and keeps the hub. */
        list_remove(&hub->link);
        hub_unref(&held);
    }
    map_free(&self->by_id, NULL);
    map_free(&self->hubs_by_name, NULL);
}
