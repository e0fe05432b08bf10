#include "broker/workspaces/workspaces.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/snapshots/snapshots.h"

static const struct field list_fields[] = { KEY_SCOPE_FIELD, LIMIT_FIELD, CURSOR_FIELD, { 0 } };
static const struct field delete_fields[] = {
    { .name = "name", .type = FIELD_STRING, .required = true, .check = check_workspace_name },
    KEY_SCOPE_FIELD,
    { 0 },
};

static void on_listed(void *arg, json_t *workspaces, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    size_t i;
    json_t *entry;
    json_array_foreach (workspaces, i, entry) {
        json_object_set_new(entry, "workspace_id",
                            json_textf("%s/%s", json_get_text(entry, "key_id"), json_get_text(entry, "name")));
    }
    call_reply(call, page_of(workspaces, "workspaces", "workspace_id", call->args));
}

static void list_workspaces(struct call *call)
{
    const char *key_id;
    if (call_key_scope(call, &key_id))
        workspaces_list(call->broker->workspaces, key_id, on_listed, call);
}

static void on_deleted(void *arg, json_t *result, const struct error *err)
{
    struct call *call = arg;
    const char *name = json_get_text(call->args, "name"), *key_id = json_get_text(call->args, "key_id");
    if (!err) {
        call_record_action(call, json_pack("{ss ss}", "name", name, "key_id", key_id));
        auto_free char *save_id = workspace_save_id(name);
        snapshots_delete_sandbox(call->broker->snapshots, key_id, save_id, NULL, NULL);
    }
    call_answer(call, result, err);
}

static void delete_workspace(struct call *call)
{
    const char *key_id;
    if (!call_key_scope(call, &key_id))
        return;
    json_object_set_new(call->args, "key_id", json_string(key_id ? key_id : call->principal->key_id));
    workspaces_delete(call->broker->workspaces, json_get_text(call->args, "key_id"), json_get_text(call->args, "name"),
                      on_deleted, call);
}

// clang-format off
static const struct shape workspace_shape = { "Workspace", MEMBERS(
    { "workspace_id", .type = FIELD_STRING },
    { "name", .type = FIELD_STRING },
    { "key_id", .type = FIELD_STRING },
    { "size_bytes", .type = FIELD_INTEGER },
    { "in_use", .type = FIELD_BOOLEAN },
    { "created_at", FIELD_STRING, .nullable = true },
    { "last_used_at", FIELD_STRING, .nullable = true }) };
// clang-format on

const struct operation workspace_operations[] = {
    { .name = "list_workspaces",
      .method = "GET",
      .route = "/v1/workspaces",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY,
      .summary = "List named workspaces, with their sizes.",
      .fields = list_fields,
      .reply = PAGE_OF("workspaces", &workspace_shape),
      .run = list_workspaces },
    { .name = "delete_workspace",
      .method = "DELETE",
      .route = "/v1/workspaces/{name}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_DESTRUCTIVE,
      .summary = "Delete a named workspace and all its files.",
      .fields = delete_fields,
      .run = delete_workspace },
    { 0 },
};
