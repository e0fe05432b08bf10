/* What Jupyter frontends do besides running cells, and a context's history as a notebook. */
#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/policy.h"
#include "broker/calls/frontend.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/context_lookup.h"
#include "broker/sandboxes/registry.h"
#include "kernel_mgr/context/context.h"
#include "kernel_mgr/output/history.h"

#include <string.h>

struct export
{
    struct call *call;
    struct history *history;
    json_t *metadata, *notebook;
};

/* The kernel's account of its language, less whatever nbformat would refuse. */
static json_t *language_info(const struct context *context, const char *language)
{
    static const char *const keys[] = { "name", "version", "mimetype", "file_extension", "pygments_lexer" };
    const json_t *reported = json_object_get(context_kernel_info(context), "language_info");
    json_t *info = json_pack("{ss}", "name", language);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (json_get_text(reported, keys[i]))
            json_object_set_new(info, keys[i], json_text(json_get_text(reported, keys[i])));
    return info;
}

static json_t *notebook_metadata(const struct context *context)
{
    const char *language = context_info(context).language;
    bool is_python = strcmp(language, "python") == 0;
    return json_pack("{s{ss ss ss} so}", "kernelspec", "name", is_python ? "python3" : language, "display_name",
                     is_python ? "Python 3" : language, "language", language, "language_info",
                     language_info(context, language));
}

static void build_notebook(void *arg)
{
    struct export *export = arg;
    export->notebook = history_notebook(export->history, export->metadata);
}

static void send_notebook(void *arg)
{
    auto_free struct export *export = arg;
    history_destroy(&export->history);
    json_decref(export->metadata);
    call_reply(export->call, export->notebook);
}

static void get_notebook(struct call *call)
{
    struct export *export = xnew(struct export);
    export->call = call;
    export->history = history_copy(context_history(call->context));
    export->metadata = notebook_metadata(call->context);
    pool_run(call->broker->loop, build_notebook, send_notebook, export);
}

static const char *state_of(const struct context *context)
{
    /* A stopped kernel starts again for the next cell. */
    static const char *const states[] = {
        [CONTEXT_STOPPED] = "idle", [CONTEXT_STARTING] = "starting", [CONTEXT_IDLE] = "idle", [CONTEXT_BUSY] = "busy"
    };
    return states[context_info(context).state];
}

static void describe_sleeping_kernel(struct call *call)
{
    struct error err;
    const char *id = json_get_text(call->args, "context_id");
    json_auto_t *context = context_lookup_description(call->sandbox, id, &err);
    char last_activity[TIMESTAMP_SIZE];
    clock_format(last_activity, sandbox_last_used_us(call->sandbox));
    if (context)
        call_reply(call, json_pack("{ss ss ss ss sn}", "sandbox_id", call->sandbox->id, "context_id", id,
                                   "execution_state", "idle", "last_activity", last_activity, "kernel_info"));
    else
        call_fail(call, &err);
}

static void describe_kernel(struct call *call)
{
    if (!call->context) {
        describe_sleeping_kernel(call);
        return;
    }
    struct context_info info = context_info(call->context);
    char last_activity[TIMESTAMP_SIZE];
    clock_format(last_activity, info.last_activity_us);
    call_reply(call, json_pack("{ss ss ss ss sO?}", "sandbox_id", call->sandbox->id, "context_id", info.id,
                               "execution_state", state_of(call->context), "last_activity", last_activity,
                               "kernel_info", context_kernel_info(call->context)));
}

/* The checks and the receipt are the whole of it: the door that asked keeps the attachment. */
static void attach_frontend(struct call *call)
{
    /* A start takes a place in the queue, which attaching to a busy context would fill. */
    if (context_info(call->context).state == CONTEXT_STOPPED)
        context_start(call->context, NULL, NULL);
    describe_kernel(call);
}

static void send_frontend_message(struct call *call)
{
    struct error err;
    if (!call->frontend)
        call_refuse(call, ERR_INVALID, "only an attached frontend can send a message");
    else if (context_send(call->context, call->frontend->channel, call->frontend->request, &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, json_object());
}

struct follower {
    struct context_observer observer;
    struct call *call;
    struct context *context; /* NULL while its sandbox sleeps or goes back to a snapshot. */
    struct sandbox_observer of_sandbox;
};

static void stop_following(struct call *call)
{
    auto_free struct follower *self = call->state;
    context_unobserve(&self->observer);
    list_remove(&self->of_sandbox.link);
    call_reply(call, NULL);
}

static void on_kernel_message(struct context_observer *observer, enum jmsg_channel channel, struct jmsg *message)
{
    call_send_message(container_of(observer, struct follower, observer)->call, channel, message);
}

static void on_context_event(struct context_observer *observer, enum context_event event)
{
    static const char *const types[] = { [CONTEXT_KERNEL_LOST] = "kernel_lost",
                                         [CONTEXT_KERNEL_REPLACED] = "kernel_replaced",
                                         [CONTEXT_KERNEL_READY] = "kernel_ready",
                                         [CONTEXT_ENDED] = "context_ended" };
    struct follower *self = container_of(observer, struct follower, observer);
    if (event == CONTEXT_ENDED && self->call->sandbox->state == SANDBOX_SETTLING) {
        self->context = NULL;
        return;
    }
    bool busy = event == CONTEXT_KERNEL_READY && context_info(self->context).state == CONTEXT_BUSY;
    call_emit(self->call, json_pack("{ss sb}", "type", types[event], "busy", busy));
    if (event == CONTEXT_ENDED)
        stop_following(self->call);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct follower *self = container_of(observer, struct follower, of_sandbox);
    if (self->context || sandbox->state == SANDBOX_SLEEPING || sandbox_is_changing(sandbox))
        return;
    if (sandbox->state != SANDBOX_ENDED)
        self->context = sandbox_context(sandbox, json_get_text(self->call->args, "context_id"));
    if (self->context)
        context_observe(self->context, &self->observer);
    else
        on_context_event(&self->observer, CONTEXT_ENDED);
}

static void follow_context(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = stop_following };
    struct follower *self = xnew(struct follower);
    *self = (struct follower){ { .message = on_kernel_message, .event = on_context_event },
                               call,
                               call->context,
                               { .changed = on_sandbox_changed } };
    sandbox_observe(call->sandbox, &self->of_sandbox);
    call->state = self;
    call->hooks = &hooks;
    context_observe(call->context, &self->observer);
}

/* Returns -1 past the rule's rate. Frontends poll, so what needs approval is left out rather than asked for. */
static int may_list(struct principal *principal, const char *operation, struct error *err)
{
    struct admission_request request = { .principal = principal, .operation = operation };
    struct verdict verdict;
    if (policy_decide(principal->policy, &request, clock_monotonic_ms(), &verdict, err) < 0)
        return err->kind == ERR_FORBIDDEN ? false : -1;
    if (verdict.needs_approval)
        error_set_code(err, ERR_FORBIDDEN, "policy_denied", "this key's policy wants approval for %s", operation);
    return !verdict.needs_approval;
}

static void add_contexts(json_t *contexts, const struct sandbox *sandbox)
{
    json_auto_t *all = sandbox_describe_contexts(sandbox);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *context = json_array_get(all, i);
        json_array_append_new(contexts, json_pack("{ss sO sO}", "sandbox_id", sandbox->id, "context_id",
                                                  json_object_get(context, "context_id"), "language",
                                                  json_object_get(context, "language")));
    }
}

static int add_attachable(json_t *contexts, const struct call *call, struct error *err)
{
    struct registry *registry = call->broker->registry;
    const char *scope = json_get_text(call->args, "only");
    const struct sandbox *own = registry_default(registry, call->principal, NULL);
    if (scope) {
        const struct sandbox *only = strcmp(scope, "default") == 0 ? own : registry_find(registry, scope);
        if (!only || !sandbox_visible_to(only, call->principal))
            return error_set(err, ERR_NOT_FOUND, "there is no live sandbox named %s", scope);
        add_contexts(contexts, only);
        return may_list(call->principal, "list_contexts", err) > 0 ? 0 : -1;
    }
    int lists_contexts = may_list(call->principal, "list_contexts", err);
    if (lists_contexts <= 0)
        return lists_contexts;
    /* Sleepers may be thousands, so they are offered only by name. */
    int lists_all = may_list(call->principal, "list_sandboxes", err);
    for (const struct sandbox *sandbox = NULL; (sandbox = registry_next(registry, sandbox));)
        if (sandbox == own ||
            (lists_all > 0 && sandbox->state != SANDBOX_SLEEPING && sandbox_visible_to(sandbox, call->principal)))
            add_contexts(contexts, sandbox);
    return lists_all;
}

/* It shows what list_sandboxes and list_contexts would, and counts against their rates. */
static void list_attachable(struct call *call)
{
    json_auto_t *contexts = json_array();
    struct error err;
    if (add_attachable(contexts, call, &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, json_pack("{sO}", "contexts", contexts));
}

static const struct field attachable_fields[] = { { "only", FIELD_STRING, .help = "A sandbox's id." }, { 0 } };
static const struct field context_fields[] = { SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, { 0 } };

static const struct field message_fields[] = {
    SANDBOX_ID_FIELD,
    CONTEXT_ID_FIELD,
    { .name = "code", .type = FIELD_TEXT, .required = true, .help = "The message's type and content." },
    { 0 },
};

// clang-format off
static const struct shape notebook_shape = { "Notebook", MEMBERS(
    { "nbformat", .type = FIELD_INTEGER },
    { "nbformat_minor", .type = FIELD_INTEGER },
    { "metadata", .type = FIELD_MAP },
    { "cells", ARRAY_OF(.type = FIELD_MAP) }) };

static const struct shape kernel_shape = { MEMBERS(
    { "sandbox_id", .type = FIELD_STRING },
    { "context_id", .type = FIELD_STRING },
    { "execution_state", .type = FIELD_STRING },
    { "last_activity", .type = FIELD_STRING },
    { "kernel_info", .type = FIELD_MAP, .nullable = true }) };

static const struct shape attachable_shape = { MEMBERS({ "contexts", ARRAY_OF(.type = FIELD_MAP) }) };

static const struct shape sent_shape = { 0 };
// clang-format on

const struct operation frontend_operations[] = {
    {
        .name = "get_notebook",
        .method = "GET",
        .route = "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/notebook",
        .audience = AUDIENCE_ANY_KEY,
        .target = TARGET_CONTEXT,
        .flags = OP_READ_ONLY | OP_WHILE_PAUSED,
        .summary = "Export a context's history, with outputs and plots, as a Jupyter notebook.",
        .fields = context_fields,
        .reply = &notebook_shape,
        .run = get_notebook,
    },
    {
        .name = "attach_frontend",
        .governed_by = "run_code",
        .audience = AUDIENCE_ANY_KEY,
        .target = TARGET_CONTEXT,
        .flags = OP_RUNS_CODE,
        .summary = "Attach a Jupyter frontend to a context.",
        .fields = context_fields,
        .reply = &kernel_shape,
        .run = attach_frontend,
    },
    {
        .name = "send_frontend_message",
        .governed_by = "run_code",
        .audience = AUDIENCE_ANY_KEY,
        .target = TARGET_CONTEXT,
        .flags = OP_RUNS_CODE,
        .summary = "Pass on a frontend's message that can run code, such as a widget's or the debugger's.",
        .fields = message_fields,
        .reply = &sent_shape,
        .run = send_frontend_message,
    },
    { .name = "pass_frontend_message",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_INTERNAL | OP_WHILE_PAUSED | OP_OBSERVES,
      .summary = "Pass on a frontend's message that carries no code.",
      .fields = context_fields,
      .reply = &sent_shape,
      .run = send_frontend_message },
    { .name = "follow_context",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_INTERNAL | OP_READ_ONLY | OP_WHILE_PAUSED | OP_OBSERVES,
      .summary = "Pass on a kernel's messages and changes until its context ends.",
      .fields = context_fields,
      .status = 204,
      .run = follow_context },
    { .name = "describe_kernel",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_INTERNAL | OP_READ_ONLY | OP_WHILE_PAUSED | OP_OBSERVES | OP_WHILE_ASLEEP,
      .summary = "Describe a context's kernel as frontends see it.",
      .fields = context_fields,
      .reply = &kernel_shape,
      .run = describe_kernel },
    { .name = "list_attachable",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_INTERNAL | OP_READ_ONLY,
      .summary = "List the contexts that a frontend may be offered.",
      .fields = attachable_fields,
      .reply = &attachable_shape,
      .run = list_attachable },
    { 0 },
};
