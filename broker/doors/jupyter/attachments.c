#include "broker/doors/jupyter/attachments.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/jupyter/connection.h"
#include "broker/sandboxes/registry.h"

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
    struct error err;
    if (self->context && context_send(self->context, channel, message, &err) < 0)
        log_warning("jupyter_send_failed", "context", self->name, "type", type, "error", err.message);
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
    list_each (connection, &self->connections, struct connection, link) {
        is_debugged |= connection->attachment && connection->attachment->debugs;
        is_asked |= self->input_request && connection_is_addressee(connection, self->input_request);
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

static void on_message(struct context_observer *observer, enum jmsg_channel channel, struct jmsg *message)
{
    struct hub *self = container_of(observer, struct hub, observer);
    bool asks = channel == JMSG_STDIN && jmsg_is(message, "input_request");
    if (asks || jmsg_is(message, "execute_reply")) {
        jmsg_unref(&self->input_request);
        self->input_request = asks ? jmsg_ref(message) : NULL;
    }
    list_each (connection, &self->connections, struct connection, link)
        connection_deliver(connection, channel, message);
    if (asks)
        hub_release_kernel(self);
}

static void announce(struct hub *self, const char *state)
{
    /* A frontend takes a restart that it is told of for a crash. */
    list_each (connection, &self->connections, struct connection, link)
        if (connection->attachment && !connection->attachment->restarting)
            outlet_status(&connection->outlet, NULL, state);
}

static void forget_context(struct hub *self)
{
    if (!self->context)
        return;
    self->context = NULL;
    context_unobserve(&self->observer);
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

static void on_event(struct context_observer *observer, enum context_event event)
{
    struct hub *self = container_of(observer, struct hub, observer);
    if (event == CONTEXT_ENDED) {
        announce(self, "dead");
        end_hub(self, "the context has ended");
    } else if (event == CONTEXT_KERNEL_READY) {
        announce(self, context_info(self->context).state == CONTEXT_BUSY ? "busy" : "idle");
    } else {
        /* A rollback needs no announcement, unless a debugger has to start over. */
        if (event == CONTEXT_KERNEL_LOST || self->debugging)
            announce(self, "restarting");
        self->debugging = false;
        jmsg_unref(&self->input_request);
    }
}

/* Returns a new reference. */
static struct hub *hub_for(struct attachments *owner, struct sandbox *sandbox, struct context *context,
                           const char *context_id)
{
    auto_free char *name = xasprintf("%s.%s", sandbox->id, context_id);
    struct hub *self = map_get(&owner->hubs_by_name, name);
    if (self)
        return hub_ref(self);
    self = xnew(struct hub);
    self->owner = owner;
    self->name = take_ptr(&name);
    self->context_id = xstrdup(context_id);
    self->sandbox = sandbox_ref(sandbox);
    self->context = context;
    self->observer = (struct context_observer){ .message = on_message, .event = on_event };
    list_init(&self->attachments);
    list_init(&self->connections);
    list_append(&owner->hubs, &self->link);
    map_put(&owner->hubs_by_name, self->name, self);
    context_observe(context, &self->observer);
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
    sandbox_unref(&hub->sandbox);
    jmsg_unref(&hub->input_request);
    free(hub->name);
    free(hub->context_id);
    free(hub);
}

json_t *hub_args(const struct hub *self)
{
    return json_pack("{ss ss}", "sandbox_id", self->sandbox->id, "context_id", self->context_id);
}

static json_int_t count_connections(const struct attachment *self)
{
    json_int_t count = 0;
    list_each (connection, &self->hub->connections, struct connection, link)
        count += connection->attachment == self;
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
static void make_id(char out[ATTACHMENT_ID_SIZE], const char *sandbox_id)
{
    const char *dash = strrchr(sandbox_id, '-');
    size_t size = (size_t)snprintf(out, SANDBOX_ID_SIZE, "%.*s", dash ? (int)(dash - sandbox_id) : 1, sandbox_id);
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
    struct sandbox *sandbox = registry_find(self->broker->registry, sandbox_id);
    struct context *context = sandbox ? sandbox_context(sandbox, context_id) : NULL;
    if (!context) {
        error_set(err, ERR_GONE, "the context has ended");
        return NULL;
    }
    struct hub *hub = hub_for(self, sandbox, context, context_id);
    if (make_room(hub, err) < 0) {
        hub_unref(&hub);
        return NULL;
    }
    struct attachment *attachment = xnew(struct attachment);
    do
        make_id(attachment->id, sandbox->id);
    while (map_get(&self->by_id, attachment->id));
    attachment->spec_name = xstrdup(spec_name);
    attachment->principal = principal_ref(principal);
    attachment->hub = hub;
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
    list_each (connection, &self->hub->connections, struct connection, link)
        if (connection->attachment == self)
            connection_detach(connection, reason);
    map_remove(&self->hub->owner->by_id, self->id);
    list_remove(&self->link);
    list_remove(&self->hub_link);
    hub_unref(&self->hub);
    principal_unref(&self->principal);
    free(self->spec_name);
    free(self);
}

json_t *attachment_describe(const struct attachment *self)
{
    /* A stopped kernel starts again for the next cell. */
    static const char *const states[] = {
        [CONTEXT_STOPPED] = "idle", [CONTEXT_STARTING] = "starting", [CONTEXT_IDLE] = "idle", [CONTEXT_BUSY] = "busy"
    };
    struct context_info info = context_info(self->hub->context);
    char last_activity[TIMESTAMP_SIZE];
    clock_format(last_activity, info.last_activity_us);
    json_t *model =
        json_pack("{ss ss ss ss sI}", "id", self->id, "name", self->spec_name, "last_activity", last_activity,
                  "execution_state", states[info.state], "connections", count_connections(self));
    json_object_update_new(model, hub_args(self->hub));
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
        list_each (connection, &hub->connections, struct connection, link)
            connection_abandon(connection);
        /* A connection that is still parsing outlives the door, and keeps the hub. */
        list_remove(&hub->link);
        hub_unref(&held);
    }
    map_free(&self->by_id, NULL);
    map_free(&self->hubs_by_name, NULL);
}
