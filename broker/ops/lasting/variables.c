/* variables.c: a Python context's variables: listing them, forking them, and rolling them back to a checkpoint. */
#include "base/crypto.h"
#include "base/json.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/undo.h"
#include "kernel_mgr/context/copies.h"

#include <string.h>

#define MADE_ID_SUFFIX_SIZE 9

static uint64_t deadline_of(const struct call *call)
{
    return call->arrived_ms + (uint64_t)(json_get_number(call->args, "timeout_s", 0) * 1000);
}

static void answer(void *arg, json_t *reply, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    json_object_set(reply, "context_id", json_object_get(call->args, "context_id"));
    call_reply(call, json_incref(reply));
}

static void on_variables(void *arg, json_t *value, const struct error *err)
{
    json_t *variables = json_object_get(value, "variables");
    json_auto_t *reply =
        json_pack("{s:o, s:b}", "variables", json_is_array(variables) ? json_incref(variables) : json_array(),
                  "truncated", json_get_bool(value, "truncated"));
    answer(arg, reply, err);
}

static void list_variables(struct call *call)
{
    context_call(call->context, "variables", NULL, deadline_of(call), on_variables, call);
}

/* If the copy itself was deleted, its id may already be another context's. */
static void discard_copy(struct call *call)
{
    const char *copy_id = json_get_text(call->args, "new_context_id");
    if (sandbox_context(call->sandbox, copy_id) == call->state)
        sandbox_remove_context(call->sandbox, copy_id, "the fork that was to fill it did not finish");
}

static void on_forked(void *arg, json_t *reply, const struct error *err)
{
    struct call *call = arg;
    if (!err) {
        json_object_set(reply, "context_id", json_object_get(call->args, "new_context_id"));
        call_reply(call, json_incref(reply));
        return;
    }
    discard_copy(call);
    call_fail(call, err);
}

static void fork_context(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = discard_copy };
    if (!json_get_text(call->args, "new_context_id")) {
        char suffix[MADE_ID_SUFFIX_SIZE];
        random_hex(suffix, sizeof suffix);
        json_object_set_new(call->args, "new_context_id", json_textf("fork-%s", suffix));
    }
    const char *copy_id = json_get_text(call->args, "new_context_id");
    struct error err;
    if (sandbox_check_room(call->sandbox, copy_id, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    call->hooks = &hooks;
    call->state = context_fork(call->context, copy_id, deadline_of(call), on_forked, call);
    sandbox_add_context(call->sandbox, copy_id, call->state);
}

static void withdraw(struct call *call)
{
    turn_withdraw(call->state);
}

/* A caller that has given up must not have its variables changed later. */
static void await_turn(struct call *call, struct turn *turn)
{
    static const struct call_hooks hooks = { .cancel = withdraw };
    call->hooks = &hooks;
    call->state = turn;
}

static struct undo_copy copy_of(const struct call *call, const json_t *checkpoint)
{
    return (struct undo_copy){ call->sandbox, json_get_text(call->args, "context_id"),
                               json_get_text(checkpoint, "checkpoint_id") };
}

/* The variables are done, and their reply waits in the call's state while the files are seen to. */
static void see_to_files(struct call *call, json_t *reply, void (*step)(struct undo_copy, snapshots_fn *, void *),
                         snapshots_fn *done)
{
    call->hooks = NULL;
    call->state = json_incref(reply);
    step(copy_of(call, reply), done, call);
}

static void on_files_copied(void *arg, json_t *result, const struct error *err)
{
    struct call *call = arg;
    json_auto_t *reply = call->state;
    struct context *context = sandbox_context(call->sandbox, json_get_text(call->args, "context_id"));
    struct error gone;
    if (err && context && context_delete_checkpoint(context, json_get_text(reply, "checkpoint_id"), &gone) < 0)
        err = &gone;
    json_object_set(reply, "lost", json_object_get(result, "lost"));
    answer(call, reply, err);
}

static void on_checkpointed(void *arg, json_t *reply, const struct error *err)
{
    struct call *call = arg;
    if (!err && json_get_bool(call->args, "files"))
        see_to_files(call, reply, undo_copy_now, on_files_copied);
    else
        answer(call, reply, err);
}

static void checkpoint(struct call *call)
{
    struct error err;
    if (sandbox_check_room(call->sandbox, NULL, &err) < 0)
        call_fail(call, &err);
    else
        await_turn(call, context_checkpoint(call->context, deadline_of(call), on_checkpointed, call));
}

static void list_checkpoints(struct call *call)
{
    json_auto_t *checkpoints = context_list_checkpoints(call->context);
    call_reply(call, page_of(checkpoints, "checkpoints", "created_at", call->args));
}

static void delete_checkpoint(struct call *call)
{
    struct error err;
    if (context_delete_checkpoint(call->context, json_get_text(call->args, "checkpoint_id"), &err) < 0) {
        call_fail(call, &err);
        return;
    }
    undo_drop(copy_of(call, call->args));
    call_reply(call, NULL);
}

static void on_files_put_back(void *arg, json_t *result, const struct error *err)
{
    (void)result;
    struct call *call = arg;
    json_auto_t *reply = call->state;
    if (err && strcmp(err->code, "no_save") != 0) {
        struct error partly = *err;
        error_wrap(&partly, "the variables were rolled back, but not the files");
        call_fail(call, &partly);
        return;
    }
    json_object_set_new(reply, "files", json_boolean(!err));
    answer(call, reply, NULL);
}

static void on_rolled_back(void *call, json_t *reply, const struct error *err)
{
    if (err)
        call_fail(call, err);
    else
        see_to_files(call, reply, undo_put_back_now, on_files_put_back);
}

static void rollback(struct call *call)
{
    const char *checkpoint_id = json_get_text(call->args, "checkpoint_id");
    await_turn(call, context_rollback(call->context, checkpoint_id, deadline_of(call), on_rolled_back, call));
}

#define WAIT_FIELD                                                                                                     \
    {                                                                                                                  \
        .name = "timeout_s", .type = FIELD_NUMBER, .internal = true, .min = 0.001, .max = 86400, .fallback = "50",     \
        .help = "How long to wait for a busy context."                                                                 \
    }

static const struct field context_fields[] = { SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, WAIT_FIELD, { 0 } };
static const struct field list_fields[] = { SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, LIMIT_FIELD, CURSOR_FIELD, { 0 } };
static const struct field fork_fields[] = {
    SANDBOX_ID_FIELD,
    CONTEXT_ID_FIELD,
    { "new_context_id", FIELD_STRING, .check = check_name,
      .help = "The copy's id; made up if absent. A REST body may call it context_id." },
    WAIT_FIELD,
    { 0 },
};
static const struct field checkpoint_fields[] = {
    SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, { "files", FIELD_BOOLEAN, .help = "Save /workspace too." }, WAIT_FIELD, { 0 },
};
static const struct field rollback_fields[] = {
    SANDBOX_ID_FIELD,
    CONTEXT_ID_FIELD,
    { "checkpoint_id", FIELD_STRING, .check = check_name, .help = "The latest if absent." },
    WAIT_FIELD,
    { 0 },
};
static const struct field delete_fields[] = {
    SANDBOX_ID_FIELD,
    CONTEXT_ID_FIELD,
    { "checkpoint_id", FIELD_STRING, .required = true, .check = check_name },
    { 0 },
};

#define CONTEXT "/v1/sandboxes/{sandbox_id}/contexts/{context_id}"

// clang-format off
static const struct shape variable_shape = { "Variable", MEMBERS(
    { "name", .type = FIELD_TEXT },
    { "type", .type = FIELD_TEXT },
    { "preview", .type = FIELD_TEXT },
    { "length", FIELD_INTEGER, .optional = true },
    { "shape", ARRAY_OF(.type = FIELD_INTEGER), .optional = true }) };

static const struct shape variables_shape = { "Variables", MEMBERS(
    { "context_id", .type = FIELD_STRING },
    { "variables", ARRAY_OF(.shape = &variable_shape) },
    { "truncated", .type = FIELD_BOOLEAN }) };

static const struct shape fork_shape = { "Fork", MEMBERS(
    { "context_id", FIELD_STRING, .help = "The copy's." },
    NOTICE_MEMBERS) };

static const struct shape checkpoint_shape = { "Checkpoint", MEMBERS(
    { "checkpoint_id", .type = FIELD_STRING },
    { "execution_count", .type = FIELD_INTEGER },
    { "created_at", .type = FIELD_STRING }) };

static const struct shape new_checkpoint_shape = { "NewCheckpoint", .base = &checkpoint_shape, MEMBERS(
    { "lost", ARRAY_OF(.shape = &loss_shape), .optional = true, .help = "With `files`: what a rollback leaves alone." },
    { "context_id", .type = FIELD_STRING },
    NOTICE_MEMBERS) };

static const struct shape rollback_shape = { "Rollback", MEMBERS(
    { "files", FIELD_BOOLEAN, .help = "Whether the workspace was rolled back too." },
    { "context_id", .type = FIELD_STRING },
    { "checkpoint_id", .type = FIELD_STRING },
    { "generation", .type = FIELD_INTEGER },
    { "execution_count", .type = FIELD_INTEGER },
    NOTICE_MEMBERS) };
// clang-format on

const struct operation state_operations[] = {
    { .name = "list_variables",
      .method = "GET",
      .route = CONTEXT "/variables",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "List a Python context's variables, with their types, shapes and short previews",
      .tool_group = TOOL_STATE,
      .fields = context_fields,
      .reply = &variables_shape,
      .run = list_variables },
    { .name = "fork_context",
      .method = "POST",
      .route = CONTEXT "/fork",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .summary = "Copy a Python context with all its variables. Files are shared, not copied",
      .tool_group = TOOL_STATE,
      .tool_help = "Copy a Python context with all its variables, in milliseconds even for large data. Pass the new "
                   "context_id to run_code to try an idea without touching the original. Files are shared, not copied; "
                   "threads and connections are not copied. A fork that would hang or lose data is refused.",
      .fields = fork_fields,
      .reply = &fork_shape,
      .run = fork_context },
    { .name = "checkpoint",
      .method = "POST",
      .route = CONTEXT "/checkpoints",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .summary = "Save a Python context's variables for a later rollback, and with `files` the workspace too",
      .tool_group = TOOL_STATE,
      .tool_help =
          "Save a Python context's variables before a risky step, for rollback. A checkpoint can be used any "
          "number of times, survives a crash or restart of the kernel, and counts against the sandbox's memory. "
          "Files are saved and rolled back only with files: true.",
      .fields = checkpoint_fields,
      .reply = &new_checkpoint_shape,
      .run = checkpoint },
    { .name = "rollback",
      .method = "POST",
      .route = CONTEXT "/rollback",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
      .summary = "Put a Python context's variables back as they were at a checkpoint, and the files if it has them",
      .tool_group = TOOL_STATE,
      .fields = rollback_fields,
      .reply = &rollback_shape,
      .run = rollback },
    { .name = "list_checkpoints",
      .method = "GET",
      .route = CONTEXT "/checkpoints",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED,
      .summary = "List a context's checkpoints, oldest first",
      .tool_group = TOOL_STATE,
      .fields = list_fields,
      .reply = PAGE_OF("checkpoints", &checkpoint_shape),
      .run = list_checkpoints },
    { .name = "delete_checkpoint",
      .method = "DELETE",
      .route = CONTEXT "/checkpoints/{checkpoint_id}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_DESTRUCTIVE,
      .summary = "Delete a checkpoint, which frees its memory",
      .tool_group = TOOL_STATE,
      .fields = delete_fields,
      .run = delete_checkpoint },
    { 0 },
};
