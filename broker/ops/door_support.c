/* door_support.c: what other products' protocols need to know or do, and our own API has no route for. */
#include "base/json.h"
#include "broker/access/principal.h"
#include "broker/calls/handler.h"
#include "broker/languages/languages.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/sandboxes/registry.h"
#include "broker/workspaces/workspaces.h"
#include "sandbox/changes/watcher.h"

#include <string.h>

/* Unlike a target, it never makes a `default` sandbox, and knows of none that has ended. */
static void find_sandbox(struct call *call)
{
    const struct sandbox *sandbox = registry_find(call->broker->registry, json_get_text(call->args, "sandbox_id"));
    if (!sandbox || !sandbox_visible_to(sandbox, call->principal)) {
        call_refuse(call, ERR_NOT_FOUND, "there is no such sandbox");
        return;
    }
    json_auto_t *described = sandbox_describe(sandbox);
    call_reply(call, json_pack("{ss sO}", "access_token", sandbox->record.access_token, "limits",
                               json_object_get(described, "limits")));
}

static struct sandbox *sandbox_on_workspace(const struct call *call)
{
    const char *name = json_get_text(call->args, "workspace");
    struct sandbox *sandbox = NULL;
    while ((sandbox = registry_next(call->broker->registry, sandbox)))
        if (sandbox->record.workspace && strcmp(sandbox->record.workspace, name) == 0 &&
            strcmp(sandbox->record.key_id, call->principal->key_id) == 0)
            break;
    return sandbox;
}

static void find_workspace_sandbox(struct call *call)
{
    const struct sandbox *sandbox = sandbox_on_workspace(call);
    call_reply(call, json_pack("{ss?}", "sandbox_id", sandbox ? sandbox->id : NULL));
}

/* In one step, so that requests that come together share a sandbox. */
static void ensure_workspace_sandbox(struct call *call)
{
    struct error err;
    if (sandbox_on_workspace(call) || registry_create(call->broker->registry, call->principal, call->args, &err))
        find_workspace_sandbox(call);
    else
        call_fail(call, &err);
}

static void discard_sandbox(struct call *call)
{
    sandbox_end(call->sandbox, "deleted", "the frontend that it was made for did not attach");
    call_reply(call, NULL);
}

static void stop_holding(struct call *call)
{
    call_reply(call, NULL);
}

/* Any call holds off the idle clock while it lasts. */
static void hold_sandbox(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = stop_holding };
    call->hooks = &hooks;
}

static bool has_kernel(const struct call *call, const char *language)
{
    struct kernel_spec spec;
    struct error ignored;
    if (languages_kernel(call->broker->languages, call->sandbox->profile->runtime, language, &spec, &ignored) < 0)
        return false;
    kernel_spec_free(&spec);
    return true;
}

static void probe_context(struct call *call)
{
    const char *id = json_get_text(call->args, "context_id");
    bool exists = sandbox_context(call->sandbox, id);
    call_reply(call, json_pack("{sb sb}", "exists", exists, "has_kernel", !exists && has_kernel(call, id)));
}

static void catch_up_watches(struct call *call)
{
    file_watcher_catch_up(call->broker->file_watcher);
    call_reply(call, NULL);
}

static const struct field sandbox_fields[] = { SANDBOX_ID_FIELD, { 0 } };
static const struct field find_fields[] = { { "sandbox_id", FIELD_STRING, .required = true }, { 0 } };
static const struct field workspace_fields[] = {
    { "workspace", FIELD_STRING, .required = true, .check = check_workspace_name },
    { "metadata", FIELD_MAP, .item = &(const struct field){ .type = FIELD_STRING } },
    { 0 },
};
static const struct field probe_fields[] = { SANDBOX_ID_FIELD,
                                             { "context_id", FIELD_STRING, .required = true },
                                             { 0 } };

// clang-format off
static const struct shape found_shape = { MEMBERS(
    { "access_token", .type = FIELD_STRING },
    { "limits", .type = FIELD_MAP }) };

static const struct shape workspace_sandbox_shape = { MEMBERS(
    { "sandbox_id", FIELD_STRING, .nullable = true }) };

static const struct shape probed_shape = { MEMBERS(
    { "exists", .type = FIELD_BOOLEAN },
    { "has_kernel", .type = FIELD_BOOLEAN }) };
// clang-format on

const struct operation door_operations[] = {
    { .name = "find_sandbox",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_INTERNAL | OP_READ_ONLY,
      .summary = "Give a live sandbox's token and limits.",
      .fields = find_fields,
      .reply = &found_shape,
      .run = find_sandbox },
    { .name = "find_workspace_sandbox",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_INTERNAL | OP_READ_ONLY,
      .summary = "Name the key's sandbox on a workspace, awake or asleep.",
      .fields = workspace_fields,
      .reply = &workspace_sandbox_shape,
      .run = find_workspace_sandbox },
    { .name = "ensure_workspace_sandbox",
      .governed_by = "create_sandbox",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_IDEMPOTENT,
      .summary = "Make a sandbox on a workspace for a user of Open WebUI, unless the key has one",
      .fields = workspace_fields,
      .reply = &workspace_sandbox_shape,
      .run = ensure_workspace_sandbox },
    { .name = "discard_sandbox",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_INTERNAL | OP_DESTRUCTIVE | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "End a sandbox whose id nobody will learn, whatever the policy says of deleting.",
      .fields = sandbox_fields,
      .status = 204,
      .run = discard_sandbox },
    { .name = "hold_sandbox",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_INTERNAL | OP_WHILE_PAUSED,
      .summary = "Keep a sandbox from being idle until the caller leaves.",
      .fields = sandbox_fields,
      .status = 204,
      .run = hold_sandbox },
    { .name = "probe_context",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_INTERNAL | OP_READ_ONLY | OP_WHILE_PAUSED,
      .summary = "Say whether a context exists or, if not, whether its id names a language with a kernel.",
      .fields = probe_fields,
      .reply = &probed_shape,
      .run = probe_context },
    { .name = "catch_up_watches",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_INTERNAL | OP_READ_ONLY | OP_WHILE_PAUSED | OP_OBSERVES | OP_WHILE_ASLEEP,
      .summary = "Have watches report the changes that have already happened.",
      .fields = sandbox_fields,
      .status = 204,
      .run = catch_up_watches },
    { 0 },
};
