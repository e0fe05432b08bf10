#include "base/clock.h"
#include "base/json.h"
#include "broker/access/access.h"
#include "broker/audit/audit_query.h"
#include "broker/audit/ending.h"
#include "broker/broker.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

#include <string.h>

static int check_record_number(const json_t *value, struct error *err)
{
    size_t length = json_string_length(value);
    if (length > 0 && length <= 18 && strspn(json_string_value(value), "0123456789") == length)
        return 0;
    return error_set(err, ERR_INVALID, "must be the number of a record");
}

#define RECORD_CURSOR_FIELD                                                                                            \
    {                                                                                                                  \
        .name = "cursor", .type = FIELD_STRING, .check = check_record_number, .help = "Go on past this record number"  \
    }

static const struct field no_fields[] = { { 0 } };
static const struct field receipt_fields[] = {
    { .name = "run_id", .type = FIELD_STRING, .required = true, .max = 64 },
    { 0 },
};
static const struct field list_fields[] = {
    KEY_SCOPE_FIELD,
    { "sandbox_id", FIELD_STRING, .min = 1, .max = 63, .help = "Only this sandbox's" },
    { "agent_id", FIELD_STRING, .max = 128, .help = "Only those of calls that gave this agent_id" },
    { "outcome", FIELD_STRING, .choices = ending_outcomes, .help = "Only those that ended so" },
    { "since", FIELD_STRING, .max = 64, .check = check_time, .help = "Only those from this time on" },
    { "until", FIELD_STRING, .max = 64, .check = check_time, .help = "Only those before this time" },
    { .name = "order",
      .type = FIELD_STRING,
      .fallback = "\"oldest\"",
      .choices = (const char *const[]){ "oldest", "newest", NULL },
      .help = "Which come first" },
    LIMIT_FIELD,
    RECORD_CURSOR_FIELD,
    { 0 },
};
static const struct field export_fields[] = {
    KEY_SCOPE_FIELD,
    /* Runs wait for the store's thread while it writes a page, so pages are short. */
    { .name = "limit", .type = FIELD_INTEGER, .min = 1, .max = 1000, .fallback = "1000" },
    RECORD_CURSOR_FIELD,
    { 0 },
};
static const struct field usage_fields[] = { KEY_SCOPE_FIELD, { 0 } };

/* 0 if it was not given. No record is as old as 1970. */
static int64_t time_argument_us(const struct call *call, const char *name)
{
    const char *text = json_get_text(call->args, name);
    int64_t unix_us = 0;
    return text && clock_parse(text, &unix_us) && unix_us == 0 ? 1 : unix_us;
}

static bool read_range(struct call *call, struct audit_range *range)
{
    const char *cursor = json_get_text(call->args, "cursor"), *order = json_get_text(call->args, "order");
    *range = (struct audit_range){
        .cursor = cursor ? strtoll(cursor, NULL, 10) : 0,
        .limit = json_get_integer(call->args, "limit", 1),
        .newest_first = order && strcmp(order, "newest") == 0,
        .sandbox_id = json_get_text(call->args, "sandbox_id"),
        .agent_id = json_get_text(call->args, "agent_id"),
        .outcome = json_get_text(call->args, "outcome"),
        .since_us = time_argument_us(call, "since"),
        .until_us = time_argument_us(call, "until"),
    };
    return call_key_scope(call, &range->key_id);
}

static void get_receipt(struct call *call)
{
    const char *key_id;
    if (call_key_scope(call, &key_id))
        audit_get_receipt(call->broker->audit, json_get_text(call->args, "run_id"), key_id, call_answer, call);
}

static void get_transcript(struct call *call)
{
    const char *key_id;
    if (call_key_scope(call, &key_id))
        audit_get_transcript(call->broker->audit, json_get_text(call->args, "run_id"), key_id, call_answer, call);
}

static void list_audit(struct call *call)
{
    struct audit_range range;
    if (!read_range(call, &range))
        return;
    if (range.sandbox_id && strcmp(range.sandbox_id, "default") == 0)
        call_refuse(call, ERR_INVALID, "sandbox_id: `default` stands for many sandboxes over time; give the id of one");
    else
        audit_list(call->broker->audit, &range, call_answer, call);
}

static void on_exported(void *arg, json_t *lines, const struct error *err)
{
    const struct call *call = arg;
    json_auto_t *reply = err ? NULL : json_pack("{sO ss}", "$raw", lines, "$content_type", call->operation->raw_type);
    call_answer(arg, reply, err);
}

static void export_audit(struct call *call)
{
    struct audit_range range;
    if (read_range(call, &range))
        audit_export(call->broker->audit, &range, on_exported, call);
}

static void get_usage(struct call *call)
{
    const char *key_id;
    if (call_key_scope(call, &key_id))
        audit_usage(call->broker->audit, key_id, call_answer, call);
}

static void get_public_key(struct call *call)
{
    const char *pem = audit_public_key(call->broker->audit);
    if (pem)
        call_reply(call, json_pack("{ss ss}", "$raw", pem, "$content_type", call->operation->raw_type));
    else
        call_refuse(call, ERR_UNSUPPORTED, "only `cellblock serve` keeps an audit log");
}

#define READ_BY_ANY_KEY .method = "GET", .audience = AUDIENCE_ANY_KEY, .flags = OP_READ_ONLY

// clang-format off
static const struct shape receipt_shape = { "Receipt", MEMBERS(
    { "record", FIELD_STRING, .help = "JSON text: the very bytes that were signed." },
    { "signature", .type = FIELD_STRING }) };

static const struct shape transcript_shape = { "Transcript", MEMBERS(
    { "run_id", .type = FIELD_STRING },
    { "key_id", .type = FIELD_STRING },
    { "operation", .type = FIELD_STRING },
    { "code", FIELD_ANY, .help = "The code or command as text; else a job's files, a process's argv, or null." },
    { "files", FIELD_ANY, .optional = true, .help = "Those of a job that has `code` as well." },
    { "args", FIELD_MAP, .help = "Some other arguments, such as `language` and `path`. No hash covers them." },
    { "stdout", .type = FIELD_TEXT },
    { "stderr", .type = FIELD_TEXT },
    { "error", FIELD_MAP, .nullable = true, .help = "As in a run's reply. For a refusal, `name` is its code." },
    { "results", FIELD_ANY, .optional = true },
    { "exit_code", FIELD_INTEGER, .optional = true, .nullable = true },
    { "signal", FIELD_STRING, .optional = true, .nullable = true },
    { "compile", FIELD_ANY, .optional = true },
    { "cases", FIELD_ANY, .optional = true },
    { "output_members", ARRAY_OF(.type = FIELD_STRING), .help = "Those that the reply had, and that were hashed." },
    { "finished", FIELD_BOOLEAN, .help = "False while the run goes on, or if its end was not written down." },
    { "truncated", FIELD_BOOLEAN, .help = "It was cut at audit.transcript_bytes, and cannot be checked." },
    { "expires_at", .type = FIELD_STRING }) };

static const struct shape usage_shape = { "Usage", MEMBERS(
    { "key_id", .type = FIELD_STRING },
    { "key_name", FIELD_STRING, .nullable = true },
    { "runs", .type = FIELD_INTEGER },
    { "refusals", .type = FIELD_INTEGER },
    { "duration_ms", .type = FIELD_INTEGER },
    { "cpu_ms", .type = FIELD_INTEGER },
    { "peak_memory_bytes", .type = FIELD_INTEGER }) };

static const struct shape usages_shape = { MEMBERS(
    { "usage", ARRAY_OF(.shape = &usage_shape) }) };
// clang-format on

const struct operation audit_operations[] = {
    { .name = "get_receipt",
      .route = "/v1/receipts/{run_id}",
      READ_BY_ANY_KEY,
      .summary = "Get the signed record of a run, a command or a job.",
      .fields = receipt_fields,
      .reply = &receipt_shape,
      .run = get_receipt },
    { .name = "get_transcript",
      .route = "/v1/transcripts/{run_id}",
      READ_BY_ANY_KEY,
      .summary = "Get the code and output of a run or a refused call, if the server keeps transcripts.",
      .fields = receipt_fields,
      .reply = &transcript_shape,
      .run = get_transcript },
    { .name = "list_audit",
      .route = "/v1/audit",
      READ_BY_ANY_KEY,
      .summary = "List signed audit records.",
      .fields = list_fields,
      .reply = PAGE_OF("records", &receipt_shape),
      .run = list_audit },
    { .name = "export_audit",
      .route = "/v1/audit/export",
      READ_BY_ANY_KEY,
      .summary = "Get a sealed page of the audit log, as lines for `cellblock verify`.",
      .fields = export_fields,
      .raw_type = "text/plain; charset=utf-8",
      .run = export_audit },
    { .name = "get_usage",
      .route = "/v1/audit/usage",
      READ_BY_ANY_KEY,
      .summary = "Get usage totals for each key.",
      .fields = usage_fields,
      .reply = &usages_shape,
      .run = get_usage },
    { .name = "get_public_key",
      .route = "/v1/audit/public-key",
      READ_BY_ANY_KEY,
      .summary = "Get the Ed25519 key that checks receipts, as PEM.",
      .fields = no_fields,
      .raw_type = "application/x-pem-file",
      .run = get_public_key },
    { 0 },
};
