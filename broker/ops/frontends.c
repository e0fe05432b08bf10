/* What Jupyter frontends do besides running cells, and a context's history as a notebook. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/frontend.h"
#include "broker/sandboxes/sandbox.h"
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

/* The checks and the receipt are the whole of it: the door that asked keeps the attachment. */
static void attach_frontend(struct call *call)
{
    /* A start takes a place in the queue, which attaching to a busy context would fill. */
    if (context_info(call->context).state == CONTEXT_STOPPED)
        context_start(call->context, NULL, NULL);
    call_reply(call,
               json_pack("{ss ss}", "sandbox_id", call->sandbox->id, "context_id", context_info(call->context).id));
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

static const struct shape attached_shape = { MEMBERS(
    { "sandbox_id", .type = FIELD_STRING },
    { "context_id", .type = FIELD_STRING }) };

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
        .reply = &attached_shape,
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
    { 0 },
};
