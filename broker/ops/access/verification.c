/* verification.c: the broker checks its own audit log, a page at a time, as `cellblock verify` would an export. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/audit/audit_query.h"
#include "broker/audit/signature.h"
#include "broker/audit/verifier.h"
#include "broker/broker.h"
#include "broker/calls/handler.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

#include <openssl/evp.h>
#include <string.h>

#define PAGE_RECORDS 500

struct verification {
    struct call *call;
    struct audit_range range;
    EVP_PKEY *key;
    struct verifier *verifier;
    bool is_cancelled;

    /* The thread pool's, while it has a page. */
    json_t *page, *seal;
    json_int_t records;
    struct error fault;
};

static void finish(struct verification *self, json_t *reply, const struct error *err)
{
    struct call *call = self->call;
    verifier_destroy(&self->verifier);
    EVP_PKEY_free(self->key);
    json_decref(self->seal);
    free(self);
    if (err)
        call_fail(call, err);
    else
        call_reply(call, reply);
}

static void check_page(void *arg)
{
    struct verification *self = arg;
    const char *line = json_string_value(self->page), *end = NULL;
    for (; (end = strchr(line, '\n')); line = end + 1) {
        json_auto_t *receipt = json_loadb(line, (size_t)(end - line), 0, NULL);
        if (verifier_add(self->verifier, receipt, &self->fault) < 0)
            return;
        if (end[1]) {
            self->records++;
        } else {
            json_decref(self->seal);
            self->seal = json_loads(json_get_text(receipt, "record"), 0, NULL);
        }
    }
}

static void give_verdict(struct verification *self)
{
    auto_free char *summary = self->fault.kind == ERR_NONE ? verifier_finish(self->verifier, &self->fault) : NULL;
    finish(self,
           json_pack("{sb sI so}", "intact", summary != NULL, "records", self->records, "message",
                     json_text(summary ? summary : self->fault.message)),
           NULL);
}

static void on_page_read(void *arg, json_t *page, const struct error *err);

static void on_page_checked(void *arg)
{
    struct verification *self = arg;
    struct error err;
    json_decref(take_ptr(&self->page));
    if (self->fault.kind != ERR_NONE || json_get_bool(self->seal, "complete")) {
        give_verdict(self);
    } else if (self->is_cancelled) {
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled");
        finish(self, NULL, &err);
    } else {
        self->range.cursor = json_get_integer(self->seal, "through_seq", 0);
        call_emit(self->call, json_pack("{ss sI}", "type", "progress", "records", self->records));
        audit_export(self->call->broker->audit, &self->range, on_page_read, self);
    }
}

static void on_page_read(void *arg, json_t *page, const struct error *err)
{
    struct verification *self = arg;
    if (err) {
        finish(self, NULL, err);
        return;
    }
    self->page = json_incref(page);
    pool_run(self->call->broker->loop, check_page, on_page_checked, self);
}

static void on_cancel(struct call *call)
{
    ((struct verification *)call->state)->is_cancelled = true;
}

static void verify_audit(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    const char *pem = audit_public_key(call->broker->audit);
    struct error err;
    if (!pem) {
        call_refuse(call, ERR_UNSUPPORTED, "only `cellblock serve` keeps an audit log");
        return;
    }
    EVP_PKEY *key = public_key_parse(pem, &err);
    if (!key) {
        call_fail(call, &err);
        return;
    }
    struct verification *self = xnew(struct verification);
    *self = (struct verification){
        .call = call, .range.limit = PAGE_RECORDS, .key = key, .verifier = verifier_new(key, 0)
    };
    call->state = self;
    call->hooks = &hooks;
    audit_export(call->broker->audit, &self->range, on_page_read, self);
}

// clang-format off
static const struct field no_fields[] = { { 0 } };

static const struct shape progress_event = { "VerificationProgressEvent", MEMBERS(
    EVENT_TYPE("progress"),
    { "records", .type = FIELD_INTEGER }) };

static const struct shape verification_shape = { "Verification", MEMBERS(
    { "intact", .type = FIELD_BOOLEAN },
    { "records", FIELD_INTEGER, .help = "How many passed." },
    { "message", FIELD_STRING, .help = "What was verified, or else the fault." }) };
// clang-format on

const struct operation verification_operations[] = {
    { .name = "verify_audit",
      .method = "GET",
      .route = "/v1/audit/verification",
      .flags = OP_READ_ONLY | OP_STREAMS,
      .summary = "Have the broker check every signature and link of its audit log.",
      .fields = no_fields,
      .reply = &verification_shape,
      .events = SHAPES(&progress_event),
      .run = verify_audit },
    { 0 },
};
