#include "broker/ops/lasting/snapshots.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/principal.h"
#include "broker/broker.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/snapshots/transfer.h"

#define SNAPSHOT_FIELD                                                                                                 \
    {                                                                                                                  \
        .name = "snapshot_id", .type = FIELD_STRING, .required = true, .check = check_snapshot_name,                   \
        .help = "Its id or its name"                                                                                   \
    }
#define OWNER_FIELD                                                                                                    \
    {                                                                                                                  \
        .name = "key_id", .type = FIELD_STRING, .min = 1, .max = 128, .internal = true,                                \
        .help = "For an admin: this key's, in place of its own"                                                        \
    }

static const struct field list_fields[] = { OWNER_FIELD, LIMIT_FIELD, CURSOR_FIELD, { 0 } };
static const struct field one_fields[] = { SNAPSHOT_FIELD, OWNER_FIELD, { 0 } };
static const struct field import_fields[] = {
    { .name = "name", .type = FIELD_STRING, .check = check_snapshot_name, .help = "A name to give it" },
    { 0 },
};

/* NULL if the call was refused. */
static const char *owner_of(struct call *call)
{
    const char *key_id;
    return !call_key_scope(call, &key_id) ? NULL : key_id ? key_id : call->principal->key_id;
}

static void record(struct call *call, const json_t *snapshot)
{
    const char *key_id = json_get_text(call->args, "key_id");
    call_record_action(call,
                       json_pack("{ss ss? ss}", "snapshot_id", json_get_text(snapshot, "snapshot_id"), "name",
                                 json_get_text(snapshot, "name"), "key_id", key_id ? key_id : call->principal->key_id));
}

static void on_listed(void *call, json_t *snapshots, const struct error *err)
{
    if (err)
        call_fail(call, err);
    else
        call_reply(call, page_of(snapshots, "snapshots", "snapshot_id", ((struct call *)call)->args));
}

static void list_snapshots(struct call *call)
{
    const char *key_id = owner_of(call);
    if (key_id)
        snapshots_list(call->broker->snapshots, key_id, on_listed, call);
}

static void on_got(void *call, json_t *snapshot, const struct error *err)
{
    json_object_del(snapshot, "settings");
    call_answer(call, snapshot, err);
}

static void get_snapshot(struct call *call)
{
    const char *key_id = owner_of(call);
    if (key_id)
        snapshots_get(call->broker->snapshots, key_id, json_get_text(call->args, "snapshot_id"), on_got, call);
}

static void on_deleted(void *call, json_t *snapshot, const struct error *err)
{
    if (!err)
        record(call, snapshot);
    call_answer(call, NULL, err);
}

static void delete_snapshot(struct call *call)
{
    const char *key_id = owner_of(call);
    if (key_id)
        snapshots_delete(call->broker->snapshots, key_id, json_get_text(call->args, "snapshot_id"), on_deleted, call);
}

static void on_cancel(struct call *call)
{
    transfer_cancel(call->state);
}

static void on_export_began(void *call, json_t *snapshot, int64_t size)
{
    record(call, snapshot);
    call_emit(call, json_pack("{ss sI}", "type", "download", "size", (json_int_t)size));
}

static bool on_export_bytes(void *arg, const char *data, size_t size)
{
    struct call *call = arg;
    call_send_bytes(call, data, size);
    return !call->paused;
}

static void on_resume(struct call *call)
{
    transfer_resume(call->state);
}

static void export_snapshot(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    static const struct transfer_events events = { .began = on_export_began,
                                                   .bytes = on_export_bytes,
                                                   .done = call_answer };
    if (!call->takes_bytes) {
        call_refuse(call, ERR_UNSUPPORTED, "a snapshot is exported as raw bytes, which this door cannot carry");
        return;
    }
    const char *key_id = owner_of(call);
    if (!key_id)
        return;
    struct error err;
    call->state =
        transfer_export(call->broker->snapshots, key_id, json_get_text(call->args, "snapshot_id"), &events, call, &err);
    if (call->state)
        call->hooks = &hooks;
    else
        call_fail(call, &err);
}

static bool on_upload(struct call *call, const char *data, size_t size)
{
    return transfer_write(call->state, data, size);
}

static void on_upload_end(struct call *call)
{
    transfer_finish(call->state);
}

static void on_import_wants_more(void *call)
{
    call_want_upload(call);
}

static void on_imported(void *call, json_t *snapshot, const struct error *err)
{
    if (!err)
        record(call, snapshot);
    call_answer(call, snapshot, err);
}

static void import_snapshot(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .upload = on_upload, .upload_end = on_upload_end };
    static const struct transfer_events events = { .wants_more = on_import_wants_more, .done = on_imported };
    if (!call->uploads) {
        call_refuse(call, ERR_INVALID, "the body must be the tar that export_snapshot gave");
        return;
    }
    struct error err;
    call->state = transfer_import(call->broker->snapshots, call->principal->key_id, json_get_text(call->args, "name"),
                                  &events, call, &err);
    if (call->state)
        call->hooks = &hooks;
    else
        call_fail(call, &err);
}

// clang-format off
const struct shape snapshot_shape = { "Snapshot", MEMBERS(
    { "snapshot_id", .type = FIELD_STRING },
    { "name", FIELD_STRING, .nullable = true },
    { "sandbox_id", FIELD_STRING, .nullable = true, .help = "The sandbox that it was taken of." },
    { "created_at", .type = FIELD_STRING },
    { "size_bytes", FIELD_INTEGER, .help = "Includes data that it shares with others." },
    { "file_count", .type = FIELD_INTEGER },
    { "contexts", ARRAY_OF(.type = FIELD_STRING) },
    { "lost", ARRAY_OF(.shape = &loss_shape), .help = "What could not be saved." }) };

static const struct shape listed_snapshot_shape = { "ListedSnapshot", MEMBERS(
    { "snapshot_id", .type = FIELD_STRING },
    { "name", FIELD_STRING, .nullable = true },
    { "problem", FIELD_STRING, .optional = true, .help = "Why it cannot be read. The rest is then absent." },
    { "sandbox_id", FIELD_STRING, .optional = true, .nullable = true },
    { "created_at", FIELD_STRING, .optional = true },
    { "size_bytes", FIELD_INTEGER, .optional = true },
    { "file_count", FIELD_INTEGER, .optional = true },
    { "contexts", ARRAY_OF(.type = FIELD_STRING), .optional = true }) };
// clang-format on

const struct operation snapshot_operations[] = {
    { .name = "list_snapshots",
      .method = "GET",
      .route = "/v1/snapshots",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY,
      .summary = "List your snapshots, oldest first.",
      .tool_group = TOOL_STATE,
      .fields = list_fields,
      .reply = PAGE_OF("snapshots", &listed_snapshot_shape),
      .run = list_snapshots },
    { .name = "import_snapshot",
      .method = "POST",
      .route = "/v1/snapshots/import",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_UPLOADS,
      .summary = "Make a snapshot of a tar that export_snapshot gave, here or on another broker.",
      .fields = import_fields,
      .reply = &snapshot_shape,
      .run = import_snapshot },
    { .name = "get_snapshot",
      .method = "GET",
      .route = "/v1/snapshots/{snapshot_id}",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY,
      .summary = "Describe a snapshot, with what it could not save.",
      .fields = one_fields,
      .reply = &snapshot_shape,
      .run = get_snapshot },
    { .name = "delete_snapshot",
      .method = "DELETE",
      .route = "/v1/snapshots/{snapshot_id}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_DESTRUCTIVE,
      .summary = "Delete a snapshot. Sandboxes that were made from it lose nothing.",
      .tool_group = TOOL_STATE,
      .fields = one_fields,
      .run = delete_snapshot },
    { .name = "export_snapshot",
      .method = "GET",
      .route = "/v1/snapshots/{snapshot_id}/export",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_DOWNLOADS,
      .summary = "Download a snapshot as a tar.",
      .fields = one_fields,
      .raw_type = "application/octet-stream",
      .run = export_snapshot },
    { 0 },
};
