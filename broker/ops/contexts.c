/* contexts.c: making, listing, restarting, interrupting and deleting contexts. */
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/context_lookup.h"
#include "broker/sandboxes/keeper.h"
#include "kernel_mgr/context/context.h"

static const char *context_id_of(const struct call *call)
{
    return json_get_text(call->args, "context_id");
}

static void on_kernel_started(void *arg, json_t *reply, const struct error *failure)
{
    (void)reply;
    struct call *call = arg;
    struct error err;
    const struct context *context = failure ? NULL : context_lookup(call->sandbox, context_id_of(call), &err);
    if (context)
        call_reply(call, keeper_describe_context(call->sandbox->keeper, context));
    else
        call_fail(call, failure ? failure : &err);
}

static void on_created(void *arg, json_t *reply, const struct error *failure)
{
    struct call *call = arg;
    /* After a 410, the id may already be another context's. */
    if (failure && failure->kind != ERR_GONE)
        sandbox_remove_context(call->sandbox, context_id_of(call), "its kernel did not start");
    on_kernel_started(call, reply, failure);
}

static void create_context(struct call *call)
{
    if (!context_id_of(call)) {
        char made[UUID_TEXT_SIZE];
        random_uuid(made);
        json_object_set_new(call->args, "context_id", json_string(made));
    }
    struct error err;
    const char *id = context_id_of(call);
    const char *language = context_language_for(call->sandbox, id, json_get_text(call->args, "language"));
    struct context *context = context_for_caller(call->sandbox, id, language, json_get_text(call->args, "cwd"), &err);
    if (context)
        context_start(context, on_created, call);
    else
        call_fail(call, &err);
}

static void list_contexts(struct call *call)
{
    /* Oldest first, which no field of theirs sorts by: the cursor counts those already given. */
    const char *cursor = cursor_position(call->args);
    size_t first = cursor ? strtoul(cursor, NULL, 10) % 65536 : 0;
    size_t end = first + (size_t)json_get_integer(call->args, "limit", 0);
    json_t *contexts = json_array();
    json_auto_t *all = sandbox_describe_contexts(call->sandbox);
    for (size_t i = first; i < end && i < json_array_size(all); i++)
        json_array_append(contexts, json_array_get(all, i));
    auto_free char *position = xasprintf("%zu", end);
    call_reply(call, json_pack("{so so?}", "contexts", contexts, "next_cursor",
                               end < json_array_size(all) ? cursor_at(position) : NULL));
}

static void get_context(struct call *call)
{
    struct error err;
    json_t *description = context_lookup_description(call->sandbox, context_id_of(call), &err);
    if (description)
        call_reply(call, description);
    else
        call_fail(call, &err);
}

static void delete_context(struct call *call)
{
    sandbox_remove_context(call->sandbox, context_id_of(call), "the context was deleted");
    call_reply(call, NULL);
}

static void restart_context(struct call *call)
{
    keeper_disown(call->sandbox->keeper, context_id_of(call));
    context_restart(call->context, on_kernel_started, call);
}

static void interrupt_context(struct call *call)
{
    call_reply(call, json_pack("{sb}", "interrupted", context_interrupt(call->context)));
}

static const struct field create_fields[] = {
    SANDBOX_ID_FIELD,
    { "context_id", FIELD_STRING, .check = check_name, .help = "Made up if absent." },
    { "language", FIELD_STRING, .min = 1, .max = 64 },
    { "cwd", FIELD_STRING, .min = 1, .max = 4096 },
    { 0 },
};
static const struct field list_fields[] = { SANDBOX_ID_FIELD, LIMIT_FIELD, CURSOR_FIELD, { 0 } };
static const struct field context_fields[] = { SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, { 0 } };

#define CONTEXTS "/v1/sandboxes/{sandbox_id}/contexts"

// clang-format off
static const struct shape interrupted_shape = { MEMBERS(
    { "interrupted", FIELD_BOOLEAN, .help = "False if no cell was running." }) };
// clang-format on

const struct operation context_operations[] = {
    { .name = "restart_context",
      .method = "POST",
      .route = CONTEXTS "/{context_id}/restart",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT | OP_KEEPS_FILES,
      .summary = "Restart a context's kernel: its variables are lost, and files stay",
      .tool_group = TOOL_DEFAULT,
      .fields = context_fields,
      .reply = &context_shape,
      .run = restart_context },
    { .name = "create_context",
      .method = "POST",
      .route = CONTEXTS,
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .summary = "Start a context: a kernel that shares the sandbox's files and has its own variables",
      .tool_group = TOOL_SANDBOXES,
      .fields = create_fields,
      .reply = &context_shape,
      .run = create_context },
    { .name = "list_contexts",
      .method = "GET",
      .route = CONTEXTS,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "List a sandbox's contexts",
      .tool_group = TOOL_SANDBOXES,
      .fields = list_fields,
      .reply = PAGE_OF("contexts", &context_shape),
      .run = list_contexts },
    { .name = "get_context",
      .method = "GET",
      .route = CONTEXTS "/{context_id}",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "Describe a context",
      .fields = context_fields,
      .reply = &context_shape,
      .run = get_context },
    { .name = "delete_context",
      .method = "DELETE",
      .route = CONTEXTS "/{context_id}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_DESTRUCTIVE | OP_KEEPS_FILES,
      .summary = "End a context, with its variables and checkpoints",
      .tool_group = TOOL_SANDBOXES,
      .fields = context_fields,
      .run = delete_context },
    { .name = "interrupt_context",
      .method = "POST",
      .route = CONTEXTS "/{context_id}/interrupt",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_IDEMPOTENT | OP_KEEPS_FILES,
      .summary = "Interrupt the cell that a context is running; its variables stay",
      .tool_group = TOOL_SANDBOXES,
      .fields = context_fields,
      .reply = &interrupted_shape,
      .run = interrupt_context },
    { 0 },
};
