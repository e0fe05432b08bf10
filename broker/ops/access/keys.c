#include "base/clock.h"
#include "base/json.h"
#include "base/notices.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/calls/key_guard.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/registry.h"

#define KEY_ID_FIELD                                                                                                   \
    {                                                                                                                  \
        .name = "key_id", .type = FIELD_STRING, .required = true, .check = check_key_id                                \
    }
#define KEY_NAME_FIELD                                                                                                 \
    {                                                                                                                  \
        .name = "name", .type = FIELD_STRING, .min = 1, .max = 128, .help = "A label for people"                       \
    }

static const struct field create_fields[] = {
    KEY_NAME_FIELD,
    { .name = "admin", .type = FIELD_BOOLEAN, .help = "Lets it manage keys and approvals and read every record" },
    KEY_GRANT_FIELDS,
    { KEY_EXPIRY_FIELD },
    { 0 },
};
static const struct field update_fields[] = {
    KEY_ID_FIELD, KEY_NAME_FIELD, KEY_GRANT_FIELDS, { KEY_EXPIRY_FIELD, .nullable = true }, { 0 }
};
static const struct field id_fields[] = { KEY_ID_FIELD, { 0 } };
static const struct field list_fields[] = {
    { .name = "revoked", .type = FIELD_BOOLEAN, .help = "List revoked keys too" },
    LIMIT_FIELD,
    CURSOR_FIELD,
    { 0 },
};

static void on_changed(void *arg, json_t *description, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    json_t *without_secret = json_deep_copy(description);
    json_object_del(without_secret, "key");
    call_record_action(call, without_secret);
    if (call->operation->status == 204) {
        call_reply(call, NULL);
        return;
    }
    json_t *reply = json_copy(description);
    const char *loophole = policy_loophole(json_object_get(description, "policy"));
    auto_notices struct notices notices = { 0 };
    if (loophole)
        notices_add(&notices, NOTICE_POLICY_LOOPHOLE, "%s", loophole);
    if (json_object_get(call->args, "name"))
        keys_note_shared_name(call->broker->access, json_get_text(description, "key_id"), &notices);
    call_reply(call, notices_put(&notices, reply));
}

static const char *key_id_of(const struct call *call)
{
    return json_get_text(call->args, "key_id");
}

static void create_key(struct call *call)
{
    const char *expires_at = json_get_text(call->args, "expires_at");
    int64_t expires_us = 0;
    if (expires_at && clock_parse(expires_at, &expires_us) && expires_us <= clock_unix_us())
        call_refuse(call, ERR_INVALID, "expires_at: %s is in the past", expires_at);
    else
        keys_create(call->broker->access, call->args, on_changed, call);
}

static void update_key(struct call *call)
{
    keys_update(call->broker->access, key_id_of(call), call->args, on_changed, call);
}

static void rotate_key(struct call *call)
{
    keys_rotate(call->broker->access, key_id_of(call), on_changed, call);
}

static void revoke_key(struct call *call)
{
    keys_revoke(call->broker->access, key_id_of(call), on_changed, call);
}

static json_t *describe_with_use(struct broker *broker, const struct principal *principal)
{
    key_guard_settle(broker->key_guard, principal);
    enum cpu_period period = principal->quotas.cpu_period;
    int64_t now_us = clock_unix_us(), cpu_ms = cpu_use_in(&principal->cpu_use, period, now_us) / 1000;
    char resets_at[TIMESTAMP_SIZE];
    if (period != CPU_PERIOD_EVER)
        clock_format(resets_at, cpu_period_end_us(period, now_us));
    json_t *use = registry_use(broker->registry, principal), *description = json_copy(principal->description);
    json_object_update_new(use, json_pack("{sf ss?}", "cpu_s", (double)cpu_ms / 1000, "cpu_resets_at",
                                          period != CPU_PERIOD_EVER ? resets_at : NULL));
    json_object_set_new(description, "use", use);
    return description;
}

static void get_key(struct call *call)
{
    struct error err;
    const struct principal *principal = access_with_id(call->broker->access, key_id_of(call), &err);
    if (principal)
        call_reply(call, describe_with_use(call->broker, principal));
    else
        call_fail(call, &err);
}

static void get_me(struct call *call)
{
    call_reply(call, describe_with_use(call->broker, call->principal));
}

static void list_keys(struct call *call)
{
    json_auto_t *keys = keys_list(call->broker->access, json_get_bool(call->args, "revoked"));
    call_reply(call, page_of(keys, "keys", "key_id", call->args));
}

// clang-format off
static const struct shape key_shape = { "Key", MEMBERS(
    { "key_id", .type = FIELD_STRING },
    { "name", .type = FIELD_STRING },
    { "admin", .type = FIELD_BOOLEAN },
    { "source", .type = FIELD_STRING },
    { "policy", FIELD_OBJECT, .fields = policy_fields },
    { "profiles", ARRAY_OF(.type = FIELD_STRING) },
    { "quotas", FIELD_OBJECT, .fields = key_quota_fields },
    { "created_at", FIELD_STRING, .nullable = true },
    { "expires_at", FIELD_STRING, .nullable = true },
    { "revoked_at", FIELD_STRING, .nullable = true }) };

static const struct shape use_shape = { "KeyUse", MEMBERS(
    { "sandboxes", FIELD_INTEGER, .help = "Live sandboxes and running jobs." },
    { "sleeping_sandboxes", .type = FIELD_INTEGER },
    { "memory_mb", FIELD_INTEGER, .help = "The sum of their memory limits." },
    { "disk_mb", FIELD_INTEGER, .help = "The sum of their disk limits." },
    { "cpu_s", FIELD_NUMBER, .help = "In this period of quotas.cpu_per, or else in all." },
    { "cpu_resets_at", FIELD_STRING, .nullable = true }) };

static const struct shape key_with_use_shape = { "KeyWithUse", .base = &key_shape, MEMBERS(
    { "use", .shape = &use_shape, .help = "What counts against its quotas." }) };

static const struct shape changed_key_shape = { "ChangedKey", .base = &key_shape, MEMBERS(
    NOTICE_MEMBERS) };

static const struct shape secret_key_shape = { "KeyWithSecret", .base = &changed_key_shape, MEMBERS(
    { "key", FIELD_STRING, .help = "The secret, which is never shown again." }) };
// clang-format on

const struct operation key_operations[] = {
    { .name = "create_key",
      .method = "POST",
      .route = "/v1/keys",
      .status = 201,
      .summary = "Make a key. Only this reply holds its secret.",
      .fields = create_fields,
      .reply = &secret_key_shape,
      .run = create_key },
    { .name = "list_keys",
      .method = "GET",
      .route = "/v1/keys",
      .flags = OP_READ_ONLY,
      .summary = "List keys, without their secrets.",
      .fields = list_fields,
      .reply = PAGE_OF("keys", &key_shape),
      .run = list_keys },
    { .name = "get_key",
      .method = "GET",
      .route = "/v1/keys/{key_id}",
      .flags = OP_READ_ONLY,
      .summary = "Describe a key, and what it uses.",
      .fields = id_fields,
      .reply = &key_with_use_shape,
      .run = get_key },
    { .name = "get_me",
      .method = "GET",
      .route = "/v1/me",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_ABOUT_CALLER,
      .summary = "Describe the calling key: its policy, profiles, quotas and use.",
      .fields = (const struct field[]){ { 0 } },
      .reply = &key_with_use_shape,
      .run = get_me },
    { .name = "update_key",
      .method = "PATCH",
      .route = "/v1/keys/{key_id}",
      .flags = OP_IDEMPOTENT,
      .summary = "Replace a key's name, policy, profiles, quotas or expiry. A null expires_at lifts it.",
      .fields = update_fields,
      .reply = &changed_key_shape,
      .run = update_key },
    { .name = "rotate_key",
      .method = "POST",
      .route = "/v1/keys/{key_id}/rotate",
      .flags = OP_DESTRUCTIVE,
      .summary = "Give a key a new secret. It keeps all that it owns.",
      .fields = id_fields,
      .reply = &secret_key_shape,
      .run = rotate_key },
    { .name = "revoke_key",
      .method = "DELETE",
      .route = "/v1/keys/{key_id}",
      .status = 204,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
      .summary = "Revoke a key and end its sandboxes.",
      .fields = id_fields,
      .run = revoke_key },
    { 0 },
};
