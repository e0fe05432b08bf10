#include "base/json.h"
#include "broker/access/access.h"
#include "broker/audit/digest.h"
#include "broker/broker.h"
#include "broker/calls/calls.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

#define APPROVAL_ID_FIELD                                                                                              \
    {                                                                                                                  \
        .name = "approval_id", .type = FIELD_STRING, .required = true, .max = 64                                       \
    }

static const struct field list_fields[] = { KEY_SCOPE_FIELD, LIMIT_FIELD, CURSOR_FIELD, { 0 } };
static const struct field id_fields[] = { APPROVAL_ID_FIELD, { 0 } };
static const struct field deny_fields[] = {
    APPROVAL_ID_FIELD,
    { .name = "reason", .type = FIELD_STRING, .max = 500, .help = "Told to the caller" },
    { 0 },
};

static void list_approvals(struct call *call)
{
    const char *key_id;
    if (!call_key_scope(call, &key_id))
        return;
    json_auto_t *approvals = approvals_list(access_approvals(call->broker->access), key_id);
    call_reply(call, page_of(approvals, "approvals", "approval_id", call->args));
}

static void list_waiting(struct call *call)
{
    const char *key_id;
    if (!call_key_scope(call, &key_id))
        return;
    json_auto_t *all = calls_waiting(call->broker->calls, key_id);
    json_t *request_id = json_object_get(call->args, "request_id"), *wanted = json_array(), *entry;
    size_t i;
    json_array_foreach (all, i, entry) {
        if (!request_id || json_equal(request_id, json_object_get(entry, "request_id")))
            json_array_append(wanted, entry);
    }
    call_reply(call, json_pack("{so}", "calls", wanted));
}

static void get_approval(struct call *call)
{
    struct error err;
    json_auto_t *approval =
        approvals_describe(access_approvals(call->broker->access), json_get_text(call->args, "approval_id"), &err);
    call_answer(call, approval, approval ? NULL : &err);
}

static void decide(struct call *call, bool approved)
{
    struct error err;
    json_auto_t *decision =
        approvals_decide(access_approvals(call->broker->access), json_get_text(call->args, "approval_id"), approved,
                         json_get_text(call->args, "reason"), &err);
    if (!decision) {
        call_fail(call, &err);
        return;
    }
    const json_t *code = digest_code_of(json_object_get(decision, "args"));
    if (code) {
        char sha256[SHA256_HEX_SIZE];
        digest_code(sha256, code);
        json_object_set_new(decision, "code_sha256", json_string(sha256));
    }
    json_object_del(decision, "args");
    json_object_set_new(decision, "approved", json_boolean(approved));
    call_record_action(call, json_deep_copy(decision));
    call_reply(call, take_ptr(&decision));
}

static void approve_call(struct call *call)
{
    decide(call, true);
}

static void deny_call(struct call *call)
{
    decide(call, false);
}

// clang-format off
static const struct shape held_call_shape = { MEMBERS(
    { "approval_id", .type = FIELD_STRING },
    { "key_id", .type = FIELD_STRING },
    { "key_name", .type = FIELD_STRING },
    { "operation", .type = FIELD_STRING },
    { "requested_at", .type = FIELD_STRING },
    { "expires_at", .type = FIELD_STRING }) };

static const struct shape approval_shape = { "Approval", .base = &held_call_shape, MEMBERS(
    { "args", FIELD_MAP, .help = "The call's arguments, without the values of `env`." }) };

static const struct shape decision_shape = { "Decision", .base = &held_call_shape, MEMBERS(
    { "approved", .type = FIELD_BOOLEAN },
    { "code_sha256", FIELD_STRING, .optional = true }) };

static const struct shape waiting_call_shape = { "WaitingCall", MEMBERS(
    { "request_id", .type = FIELD_STRING },
    { "run_id", FIELD_STRING, .nullable = true },
    { "key_id", .type = FIELD_STRING },
    { "operation", .type = FIELD_STRING },
    { "sandbox_id", FIELD_STRING, .nullable = true },
    { "waits_for", FIELD_STRING, CHOICES("approval", "sandbox", "context", "job_queue") },
    { "waited_ms", .type = FIELD_INTEGER },
    { "approval", .shape = &approval_ticket_shape, .optional = true }) };

static const struct shape waiting_calls_shape = { MEMBERS(
    { "calls", ARRAY_OF(.shape = &waiting_call_shape) }) };
// clang-format on

static const struct field waiting_fields[] = {
    KEY_SCOPE_FIELD,
    { "request_id", FIELD_STRING, .max = 64, .help = "Only the call with this X-Request-Id" },
    { 0 },
};

const struct operation approval_operations[] = {
    { .name = "list_waiting",
      .method = "GET",
      .route = "/v1/waiting",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_ABOUT_CALLER,
      .summary = "List the key's calls that have not begun, and what each waits for.",
      .fields = waiting_fields,
      .reply = &waiting_calls_shape,
      .run = list_waiting },
    { .name = "list_approvals",
      .method = "GET",
      .route = "/v1/approvals",
      .flags = OP_READ_ONLY,
      .summary = "List the calls that wait for approval, oldest first.",
      .fields = list_fields,
      .reply = PAGE_OF("approvals", &approval_shape),
      .run = list_approvals },
    { .name = "get_approval",
      .method = "GET",
      .route = "/v1/approvals/{approval_id}",
      .flags = OP_READ_ONLY,
      .summary = "Describe a call that waits for approval.",
      .fields = id_fields,
      .reply = &approval_shape,
      .run = get_approval },
    { .name = "approve_call",
      .method = "POST",
      .route = "/v1/approvals/{approval_id}/approve",
      .summary = "Let a waiting call go on.",
      .fields = id_fields,
      .reply = &decision_shape,
      .run = approve_call },
    { .name = "deny_call",
      .method = "POST",
      .route = "/v1/approvals/{approval_id}/deny",
      .summary = "Refuse a waiting call.",
      .fields = deny_fields,
      .reply = &decision_shape,
      .run = deny_call },
    { 0 },
};
