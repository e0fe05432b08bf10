/* admission.c: what every call passes before its handler, in this order: arguments, audience, retries, policy, target,
 * audit. Each step either ends the call or goes on to the next, at once or from a callback. */
#include "broker/calls/call_private.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/audit/audit.h"
#include "broker/ops/context_lookup.h"
#include "broker/sandboxes/registry.h"
#include "broker/store/store.h"
#include "sandbox/client/jail.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_SANDBOX "default"

static bool has_flag(const struct call_private *self, unsigned flags)
{
    return self->call.operation->flags & flags;
}

static struct audit_subject subject_of(const struct call_private *self)
{
    return (struct audit_subject){ .principal = self->call.principal,
                                   .agent_id = self->agent_id,
                                   .door = self->call.door,
                                   .operation = self->call.operation->name,
                                   .sandbox_id = *self->sandbox_id ? self->sandbox_id : NULL,
                                   .args = self->call.args };
}

void admission_give_up(struct call_private *self)
{
    struct error err;
    approval_cancel(&self->approval);
    list_remove(&self->sandbox_observer.link);
    list_remove(&self->waiter.link);
    if (self->call.principal->revoked)
        error_set(&err, ERR_UNAUTHENTICATED, "this key has been revoked");
    else if (self->call.broker->calls->refusing_code)
        error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    else
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled before it began");
    call_fail(&self->call, &err);
}

/* Ends the call if it was cancelled while it waited for something that could not be stopped. */
static bool still_wanted(struct call_private *self)
{
    if (self->cancelled)
        admission_give_up(self);
    return !self->cancelled;
}

static int check_target(struct call_private *self, struct error *err)
{
    struct call *call = &self->call;
    if (!call->sandbox)
        return 0;
    if (call->sandbox->state == SANDBOX_ENDED && call->operation->target == TARGET_SANDBOX_OR_ENDED) {
        call->ended_sandbox = sandbox_describe(call->sandbox);
        call_drop_sandbox(call);
        return 0;
    }
    if (sandbox_check_alive(call->sandbox, err) < 0)
        return -1;
    if (call->sandbox->state == SANDBOX_PAUSED && !has_flag(self, OP_WHILE_PAUSED))
        return error_set_code(err, ERR_CONFLICT, "sandbox_paused", "sandbox %s is paused: resume it first",
                              call->sandbox->id);
    if (call->operation->target != TARGET_CONTEXT)
        return 0;
    call->context = context_lookup(call->sandbox, json_get_text(call->args, "context_id"), err);
    return call->context ? 0 : -1;
}

static bool is_measured(const struct call_private *self)
{
    const struct call *call = &self->call;
    return self->audit_run && call->sandbox && call->sandbox->jail && !store_is_temporary(call->broker->store);
}

static void run_handler(struct call_private *self)
{
    struct call *call = &self->call;
    struct error err;
    if (!still_wanted(self))
        return;
    if (check_target(self, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    if (is_measured(self))
        self->cpu_before_us = jail_cpu_us(call->sandbox->jail);
    self->stage = STAGE_RUNNING;
    call->operation->run(call);
    call->context = NULL;
    if (self->stage == STAGE_RUNNING && call_has_listener(call))
        call_emit(call, json_pack("{ss ss*}", "type", "accepted", "run_id", *call->run_id ? call->run_id : NULL));
}

static void on_audit_begun(void *arg, const struct error *err)
{
    struct call_private *self = arg;
    if (err) {
        self->audit_run = NULL;
        call_fail(&self->call, err);
    } else {
        run_handler(self);
    }
}

static void begin_audit(struct call_private *self)
{
    if (!has_flag(self, OP_RUNS_CODE) || (self->call.sandbox && self->call.sandbox->state != SANDBOX_RUNNING)) {
        run_handler(self);
        return;
    }
    struct audit_subject subject = subject_of(self);
    random_hex(self->call.run_id, sizeof(self->call.run_id));
    self->stage = STAGE_STORING;
    self->audit_run = audit_begin(self->call.broker->audit, self->call.run_id, &subject, on_audit_begun, self);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    list_remove(&observer->link);
    begin_audit(container_of(observer, struct call_private, sandbox_observer));
}

static void on_stored_sandbox(void *arg, const char *owner, json_t *description, const struct error *failure)
{
    struct call_private *self = arg;
    struct call *call = &self->call;
    struct error err;
    if (failure) {
        err = *failure;
    } else if (!owner || (!call->principal->admin && strcmp(owner, call->principal->key_id) != 0)) {
        error_set_code(&err, ERR_NOT_FOUND, "sandbox_not_found", "there is no sandbox %s", self->sandbox_id);
    } else if (call->operation->target == TARGET_SANDBOX_OR_ENDED) {
        call->ended_sandbox = json_incref(description);
        run_handler(self);
        return;
    } else {
        const char *message = json_get_text(description, "message");
        error_set_code(&err, ERR_GONE, "sandbox_ended", "%s", message ? message : "the sandbox has ended");
    }
    call_fail(call, &err);
}

static void resolve_sandbox(struct call_private *self)
{
    struct call *call = &self->call;
    struct registry *registry = call->broker->registry;
    struct sandbox *sandbox = NULL;
    struct error err;
    if (call->operation->target == TARGET_NONE) {
        begin_audit(self);
        return;
    }
    if (strcmp(self->sandbox_id, DEFAULT_SANDBOX) == 0) {
        /* Ending a default sandbox that is not there must not make one. */
        bool ends_it = call->operation->target == TARGET_SANDBOX_OR_ENDED && has_flag(self, OP_DESTRUCTIVE);
        sandbox = registry_default(registry, call->principal, ends_it ? NULL : &err);
        if (!sandbox) {
            ends_it ? run_handler(self) : call_fail(call, &err);
            return;
        }
    } else if (!(sandbox = registry_find(registry, self->sandbox_id)) ||
               !sandbox_visible_to(sandbox, call->principal)) {
        self->stage = STAGE_STORING;
        store_get_sandbox(call->broker->store, self->sandbox_id, on_stored_sandbox, self);
        return;
    }
    call->sandbox = has_flag(self, OP_OBSERVES) ? sandbox_ref(sandbox) : sandbox_hold(sandbox);
    memcpy(self->sandbox_id, sandbox->id, sizeof(self->sandbox_id));
    if (sandbox->state != SANDBOX_STARTING) {
        begin_audit(self);
        return;
    }
    self->stage = STAGE_WAITING;
    self->sandbox_observer.changed = on_sandbox_changed;
    sandbox_observe(sandbox, &self->sandbox_observer);
}

static void on_approval(void *arg, const struct error *refusal)
{
    struct call_private *self = arg;
    self->approval = NULL;
    self->call.arrived_ms = clock_monotonic_ms();
    if (refusal)
        call_fail(&self->call, refusal);
    else if (still_wanted(self))
        resolve_sandbox(self);
}

static void ask_policy(struct call_private *self)
{
    struct call *call = &self->call;
    const struct operation *operation = call->operation;
    struct admission_request request = { .principal = call->principal,
                                         .operation = operation->name,
                                         .governed_by = operation->governed_by,
                                         .runs_code = has_flag(self, OP_RUNS_CODE | OP_FEEDS_CODE),
                                         .args = call->args,
                                         .decided = on_approval,
                                         .arg = self };
    struct error err;
    enum admission admission = has_flag(self, OP_INTERNAL)
                                   ? ADMIT_ALLOWED
                                   : access_admit(call->broker->access, &request, &self->approval, &err);
    if (admission == ADMIT_REFUSED)
        call_fail(call, &err);
    else if (admission == ADMIT_PENDING)
        self->stage = STAGE_WAITING;
    else
        resolve_sandbox(self);
}

static int check_code_size(const struct call *call, struct error *err)
{
    static const char *const names[] = { "code", "command" };
    size_t most = (size_t)json_get_integer(json_object_get(call->broker->config, "requests"), "code_bytes", 0);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t size = json_string_length(json_object_get(call->args, names[i]));
        if (size > most)
            return error_set(err, ERR_TOO_LARGE, "%s: the limit is %zu bytes, and this is %zu; send data as a file",
                             names[i], most, size);
    }
    return 0;
}

/* `agent_id` belongs to every operation, so it is taken out unless the row has a field of that name. */
static int take_agent_id(struct call_private *self, struct error *err)
{
    static const struct field fields[] = { { "agent_id", FIELD_STRING, .max = 128 }, { 0 } };
    json_t *args = self->call.args, *agent_id = json_object_get(args, "agent_id");
    if (!agent_id)
        return 0;
    json_auto_t *own = json_pack("{sO}", "agent_id", agent_id);
    if (!schema_find(self->call.operation->fields, "agent_id"))
        json_object_del(args, "agent_id");
    if (schema_check(fields, own, NULL, err) < 0)
        return -1;
    self->agent_id = xstrdup(json_get_text(own, "agent_id"));
    return 0;
}

static int check_request(struct call_private *self, struct error *err)
{
    struct call *call = &self->call;
    if (call->operation->audience == AUDIENCE_ADMIN && !call->principal->admin)
        return error_set_code(err, ERR_FORBIDDEN, "admin_only", "%s needs the admin key", call->operation->name);
    if (take_agent_id(self, err) < 0 || schema_check(call->operation->fields, call->args, NULL, err) < 0 ||
        check_code_size(call, err) < 0)
        return -1;
    const char *sandbox_id = json_get_text(call->args, "sandbox_id");
    if (call->operation->target != TARGET_NONE)
        snprintf(self->sandbox_id, sizeof(self->sandbox_id), "%s", sandbox_id ? sandbox_id : DEFAULT_SANDBOX);
    return 0;
}

static void on_earlier_answer(struct retry_waiter *waiter, const struct answer *answer)
{
    struct call_private *self = container_of(waiter, struct call_private, waiter);
    self->answer = *answer;
    json_incref(answer->reply);
    call_conclude(self);
}

void admission_begin(struct call_private *self)
{
    struct call *call = &self->call;
    struct calls *calls = call->broker->calls;
    struct error err;
    if (!still_wanted(self))
        return;
    if (check_request(self, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    if (self->idempotency_key) {
        struct retry_request request = { call->principal->key_id, self->idempotency_key, call->operation->name,
                                         call->args };
        self->stage = STAGE_WAITING;
        self->waiter.answered = on_earlier_answer;
        self->retry = retries_enter(calls->retries, &request, &self->waiter);
        if (!self->retry)
            return;
    }
    if (calls->refusing_code && has_flag(self, OP_RUNS_CODE)) {
        error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
        call_fail(call, &err);
        return;
    }
    ask_policy(self);
}

static void on_audit_finished(void *arg, const struct error *err)
{
    struct call_private *self = arg;
    if (err) {
        json_decref(self->answer.reply);
        self->answer = (struct answer){ .error = *err, .took_effect = true };
    }
    call_conclude(self);
}

static bool is_refusal(const struct call_private *self, const struct error *err)
{
    return has_flag(self, OP_RUNS_CODE) || err->kind == ERR_UNAUTHENTICATED || err->kind == ERR_FORBIDDEN ||
           err->kind == ERR_RATE_LIMITED;
}

void admission_record_end(struct call_private *self)
{
    struct call *call = &self->call;
    const struct error *err = answer_error(&self->answer);
    if (!self->audit_run) {
        struct audit_subject subject = subject_of(self);
        if (err && is_refusal(self, err))
            audit_refusal(call->broker->audit, &subject, err);
        call_conclude(self);
        return;
    }
    if (self->stage == STAGE_RUNNING && call->cpu_ms < 0 && is_measured(self)) {
        uint64_t cpu_us = jail_cpu_us(call->sandbox->jail);
        call->cpu_ms = cpu_us > self->cpu_before_us ? (int64_t)(cpu_us - self->cpu_before_us) / 1000 : 0;
        call->memory_bytes = (int64_t)jail_memory_peak_bytes(call->sandbox->jail);
    }
    struct audit_result result = {
        .reply = self->answer.reply, .failure = err, .cpu_ms = call->cpu_ms, .memory_bytes = call->memory_bytes
    };
    self->stage = STAGE_RECORDING;
    audit_finish(take_ptr(&self->audit_run), &result, on_audit_finished, self);
}
