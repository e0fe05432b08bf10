/* call.c: the life of a call. Before its handler it passes these checks, in order: arguments, audience, retries,
 * policy, the record of its key, target, audit. Each step either ends the call or goes on to the next, at once or from
 * a callback. */
#include "broker/calls/call.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/audit/audit.h"
#include "broker/audit/ending.h"
#include "broker/calls/activity.h"
#include "broker/calls/arguments.h"
#include "broker/calls/calls.h"
#include "broker/calls/frontend.h"
#include "broker/calls/handler.h"
#include "broker/calls/key_guard.h"
#include "broker/calls/retries.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/context_lookup.h"
#include "broker/sandboxes/registry.h"
#include "broker/store/store.h"
#include "sandbox/client/jail.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_SANDBOX "default"

const struct field request_settings[] = {
    { "code_bytes", FIELD_INTEGER, .min = 1, .max = 64 << 20, .fallback = "1048576",
      .help = "The largest `code` or `command`." },
    { "replay_mb", FIELD_INTEGER, .min = 1, .max = 65536, .fallback = "64",
      .help = "Replies kept for Idempotency-Key retries." },
    { 0 },
};

struct calls {
    struct broker *broker;
    struct list all, due;
    struct timer *turn;
    size_t count;
    bool refusing_code;
    struct retries *retries;
};

enum stage {
    STAGE_NEW,
    STAGE_WAITING,   /* For an approval, a sandbox or an earlier call with its idempotency key: it can end at once. */
    STAGE_STORING,   /* For the store, which always calls back. */
    STAGE_RUNNING,   /* The handler has it. */
    STAGE_RECORDING, /* The handler is done, and the audit log is not. */
    STAGE_ENDED,
};

/* What is to be done on the next turn of the loop, so that no callback runs inside its cause. */
enum chore {
    CHORE_ADMIT = 1 << 0,
    CHORE_CANCEL = 1 << 1,
    CHORE_RESUME = 1 << 2,
    CHORE_WANT_UPLOAD = 1 << 3,
    CHORE_ANSWER = 1 << 4,
};

/* A call in flight, with what neither its door nor its handler sees. */
struct flight {
    struct call call;
    struct list link, due_link;
    enum stage stage;
    unsigned chores;
    bool cancelled, in_background, woke_sandbox, waited_for_sleep, is_work;
    struct sink *sink;

    char *request_id, *idempotency_key, *agent_id;
    char sandbox_id[SANDBOX_ID_SIZE];
    uint64_t arrived_us, cpu_before_us;

    struct retry *retry; /* Set while this call is the one that others with its key wait for. */
    struct retry_waiter waiter;
    void (*after_recording)(struct flight *self); /* NULL until its key is being written down. */
    struct approval *approval;
    struct sandbox_observer sandbox_observer;
    struct audit_run *audit_run;

    struct answer answer;
};

static struct flight *flight_of(const struct call *call)
{
    return container_of((struct call *)call, struct flight, call);
}

static void drop_sandbox(struct call *call)
{
    if (call->operation->flags & OP_OBSERVES)
        sandbox_unref(&call->sandbox);
    else
        sandbox_release(&call->sandbox);
}

static void schedule(struct flight *self, enum chore chore)
{
    struct calls *calls = self->call.broker->calls;
    if (self->chores == 0)
        list_append(&calls->due, &self->due_link);
    self->chores |= chore;
    timer_start(calls->turn, 0);
}

/* `answer` is final; the sink gets it on the next turn. */
static void conclude(struct flight *self)
{
    self->stage = STAGE_ENDED;
    if (self->retry)
        retry_settle(take_ptr(&self->retry), &self->answer);
    schedule(self, CHORE_ANSWER);
}

static bool has_flag(const struct flight *self, unsigned flags)
{
    return self->call.operation->flags & flags;
}

static struct audit_subject subject_of(const struct flight *self)
{
    return (struct audit_subject){ .principal = self->call.principal,
                                   .agent_id = self->agent_id,
                                   .door = self->call.door,
                                   .operation = self->call.operation->name,
                                   .sandbox_id = *self->sandbox_id ? self->sandbox_id : NULL,
                                   .run_id = *self->call.run_id ? self->call.run_id : NULL,
                                   .args = self->call.args };
}

/* Ends a cancelled call that its handler has not seen, and that no callback of the store awaits. */
static void give_up(struct flight *self)
{
    struct error err;
    list_remove(&self->waiter.link);
    bool may_go_on = access_check(self->call.principal, has_flag(self, OP_RUNS_CODE | OP_FEEDS_CODE), &err) == 0;
    if (may_go_on && self->call.broker->calls->refusing_code)
        error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    else if (may_go_on)
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled before it began");
    call_fail(&self->call, &err);
}

/* Ends the call if it was cancelled while it waited for something that could not be stopped. */
static bool still_wanted(struct flight *self)
{
    if (self->cancelled)
        give_up(self);
    return !self->cancelled;
}

static int check_target(struct flight *self, struct error *err)
{
    struct call *call = &self->call;
    if (!call->sandbox)
        return 0;
    if (call->sandbox->state == SANDBOX_ENDED && call->operation->target == TARGET_SANDBOX_OR_ENDED) {
        call->ended_sandbox = sandbox_describe(call->sandbox);
        drop_sandbox(call);
        return 0;
    }
    if (sandbox_check_alive(call->sandbox, err) < 0)
        return -1;
    if (sandbox_is_paused(call->sandbox) && !has_flag(self, OP_WHILE_PAUSED))
        return error_set_code(err, ERR_CONFLICT, "sandbox_paused", "sandbox %s is paused: resume it first",
                              call->sandbox->id);
    if (call->operation->target != TARGET_CONTEXT || call->sandbox->state == SANDBOX_SLEEPING)
        return 0;
    call->context = context_lookup(call->sandbox, json_get_text(call->args, "context_id"), err);
    return call->context ? 0 : -1;
}

static bool is_measured(const struct flight *self)
{
    const struct call *call = &self->call;
    return self->audit_run && call->sandbox && call->sandbox->jail && !store_is_temporary(call->broker->store);
}

static void run_handler(struct flight *self)
{
    struct call *call = &self->call;
    struct error err;
    if (!still_wanted(self))
        return;
    /* It may have waited long, for an approval or a sandbox. */
    if ((has_flag(self, OP_RUNS_CODE) && access_check(call->principal, true, &err) < 0) ||
        check_target(self, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    if (is_measured(self)) {
        self->cpu_before_us = jail_cpu_us(call->sandbox->jail);
        key_guard_follow(call->broker->key_guard, call->sandbox);
    }
    self->is_work = call->sandbox && call->sandbox->state == SANDBOX_RUNNING &&
                    !has_flag(self, OP_READ_ONLY | OP_WHILE_PAUSED | OP_KEEPS_FILES);
    if (self->is_work)
        sandbox_begin_work(call->sandbox);
    self->stage = STAGE_RUNNING;
    call->operation->run(call);
    call->context = NULL;
    if (self->stage == STAGE_RUNNING && call_has_listener(call))
        call_emit(call, json_pack("{ss ss*}", "type", "accepted", "run_id", *call->run_id ? call->run_id : NULL));
}

static void on_audit_begun(void *arg, const struct error *err)
{
    struct flight *self = arg;
    if (err) {
        self->audit_run = NULL;
        call_fail(&self->call, err);
    } else {
        run_handler(self);
    }
}

static void begin_audit(struct flight *self)
{
    if (!has_flag(self, OP_RUNS_CODE) || (self->call.sandbox && self->call.sandbox->state != SANDBOX_RUNNING)) {
        run_handler(self);
        return;
    }
    struct audit_subject subject = subject_of(self);
    if (!*self->call.run_id)
        random_hex(self->call.run_id, sizeof(self->call.run_id));
    self->stage = STAGE_STORING;
    self->audit_run = audit_begin(self->call.broker->audit, self->call.run_id, &subject, on_audit_begun, self);
}

/* Wakes or resumes the sandbox, if this call needs that. */
static int rouse_sandbox(struct flight *self, struct error *err)
{
    struct sandbox *sandbox = self->call.sandbox;
    if (sandbox_is_changing(sandbox))
        return 0;
    if (sandbox_is_paused(sandbox) && !has_flag(self, OP_WHILE_PAUSED)) {
        if (!sandbox->record.resumes_on_use)
            return 0;
        if (sandbox_set_paused(sandbox, false, err) < 0)
            return -1;
    }
    if (sandbox->state != SANDBOX_SLEEPING || has_flag(self, OP_WHILE_ASLEEP))
        return 0;
    if (self->woke_sandbox && sandbox_wake_failure(sandbox)) {
        *err = *sandbox_wake_failure(sandbox);
        return -1;
    }
    self->woke_sandbox = true;
    return registry_wake(self->call.broker->registry, sandbox, err);
}

/* Runs again at each change, until the sandbox is in a state that lasts. */
static void await_sandbox(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct flight *self = container_of(observer, struct flight, sandbox_observer);
    struct error err;
    list_remove(&observer->link);
    if (rouse_sandbox(self, &err) < 0) {
        call_fail(&self->call, &err);
    } else if (sandbox_is_changing(sandbox)) {
        self->stage = STAGE_WAITING;
        self->waited_for_sleep |= sandbox->sleep_cause || sandbox->state == SANDBOX_SETTLING;
        observer->changed = await_sandbox;
        sandbox_observe(sandbox, observer);
    } else {
        if (self->waited_for_sleep)
            self->call.arrived_ms = clock_monotonic_ms();
        begin_audit(self);
    }
}

static void on_stored_sandbox(void *arg, const char *owner, json_t *description, const struct error *failure)
{
    struct flight *self = arg;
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

static void hold_sandbox(struct flight *self, struct sandbox *sandbox)
{
    self->call.sandbox = has_flag(self, OP_OBSERVES) ? sandbox_ref(sandbox) : sandbox_hold(sandbox);
    memcpy(self->sandbox_id, sandbox->id, sizeof(self->sandbox_id));
}

static void on_change_before_approval(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct flight *self = container_of(observer, struct flight, sandbox_observer);
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        call_fail(&self->call, &err);
}

/* A call for the background gets its task now, and waits for its approval behind that. */
static void open_task(struct flight *self)
{
    struct call *call = &self->call;
    struct error err;
    random_hex(call->run_id, sizeof(call->run_id));
    if (call->operation->open_task(call, &err) < 0) {
        call_fail(call, &err);
    } else if (call->sandbox) {
        self->sandbox_observer.changed = on_change_before_approval;
        sandbox_observe(call->sandbox, &self->sandbox_observer);
    }
}

static void resolve_sandbox(struct flight *self)
{
    struct call *call = &self->call;
    struct registry *registry = call->broker->registry;
    struct sandbox *sandbox = NULL;
    struct error err;
    if (call->operation->target == TARGET_NONE) {
        self->approval ? open_task(self) : begin_audit(self);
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
        approval_cancel(&self->approval);
        self->stage = STAGE_STORING;
        store_get_sandbox(call->broker->store, self->sandbox_id, on_stored_sandbox, self);
        return;
    }
    hold_sandbox(self, sandbox);
    self->approval ? open_task(self) : await_sandbox(&self->sandbox_observer, sandbox);
}

static void on_key_recorded(void *arg, const struct error *err)
{
    struct flight *self = arg;
    /* A full disk stops code, which could otherwise run twice, but not the calls that an operator needs just then. */
    if (err && has_flag(self, OP_RUNS_CODE | OP_FEEDS_CODE))
        call_fail(&self->call, err);
    else if (still_wanted(self))
        self->after_recording(self);
}

static void record_key(struct flight *self, void (*then)(struct flight *self))
{
    if (!self->retry || self->after_recording) {
        then(self);
        return;
    }
    self->after_recording = then;
    self->stage = STAGE_STORING;
    retry_record(self->retry, has_flag(self, OP_RUNS_CODE), on_key_recorded, self);
}

static void on_approval(void *arg, const struct error *refusal)
{
    struct flight *self = arg;
    self->approval = NULL;
    self->call.arrived_ms = clock_monotonic_ms();
    metrics_count(self->call.broker->metrics, COUNTER_APPROVALS, refusal ? refusal->code : "approved");
    if (refusal)
        call_fail(&self->call, refusal);
    else if (!still_wanted(self))
        return;
    else if (self->call.sandbox)
        await_sandbox(&self->sandbox_observer, self->call.sandbox);
    else
        record_key(self, resolve_sandbox);
}

static bool is_for_background(const struct flight *self)
{
    return self->call.operation->open_task && json_get_bool(self->call.args, "background");
}

static void ask_policy(struct flight *self)
{
    struct call *call = &self->call;
    const struct operation *operation = call->operation;
    struct admission_request request = { .principal = call->principal,
                                         .operation = operation->name,
                                         .governed_by = operation->governed_by,
                                         .runs_code = has_flag(self, OP_RUNS_CODE | OP_FEEDS_CODE),
                                         .is_about_itself = has_flag(self, OP_ABOUT_CALLER),
                                         .args = call->args,
                                         .decided = on_approval,
                                         .arg = self };
    struct error err;
    enum admission admission = has_flag(self, OP_INTERNAL)
                                   ? ADMIT_ALLOWED
                                   : access_admit(call->broker->access, &request, &self->approval, &err);
    if (admission == ADMIT_PENDING)
        self->stage = STAGE_WAITING;
    if (admission == ADMIT_REFUSED)
        call_fail(call, &err);
    else if (admission == ADMIT_ALLOWED || is_for_background(self))
        record_key(self, resolve_sandbox);
}

static int check_request(struct flight *self, struct error *err)
{
    struct call *call = &self->call;
    if (arguments_check(call, &self->agent_id, err) < 0)
        return -1;
    const char *sandbox_id = json_get_text(call->args, "sandbox_id");
    if (call->operation->target != TARGET_NONE)
        snprintf(self->sandbox_id, sizeof(self->sandbox_id), "%s", sandbox_id ? sandbox_id : DEFAULT_SANDBOX);
    return 0;
}

static void on_earlier_answer(struct retry_waiter *waiter, const struct answer *answer)
{
    struct flight *self = container_of(waiter, struct flight, waiter);
    self->answer = *answer;
    json_incref(answer->reply);
    conclude(self);
}

static void admit_new(struct flight *self)
{
    struct call *call = &self->call;
    struct calls *calls = call->broker->calls;
    struct error err;
    if (calls->refusing_code && has_flag(self, OP_RUNS_CODE)) {
        error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
        call_fail(call, &err);
        return;
    }
    /* Its answer may come before its approval, and its key must be written down before that. */
    is_for_background(self) ? record_key(self, ask_policy) : ask_policy(self);
}

static void on_key_checked(void *arg, const struct error *err)
{
    struct flight *self = arg;
    if (err && (err->kind == ERR_CONFLICT || err->kind == ERR_GONE))
        on_earlier_answer(&self->waiter, &(struct answer){ .error = *err });
    else if (err && has_flag(self, OP_RUNS_CODE | OP_FEEDS_CODE))
        call_fail(&self->call, err);
    else if (still_wanted(self))
        admit_new(self);
}

static void admit(struct flight *self)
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
        if (self->retry) {
            self->stage = STAGE_STORING;
            retry_check(self->retry, on_key_checked, self);
        }
    } else {
        admit_new(self);
    }
}

static void on_audit_finished(void *arg, const struct error *err)
{
    struct flight *self = arg;
    if (err) {
        json_decref(self->answer.reply);
        self->answer = (struct answer){ .error = *err, .took_effect = true };
    }
    conclude(self);
}

static bool is_refusal(const struct flight *self, const struct error *err)
{
    return has_flag(self, OP_RUNS_CODE) || err->kind == ERR_UNAUTHENTICATED || err->kind == ERR_FORBIDDEN ||
           err->kind == ERR_RATE_LIMITED;
}

static void record_end(struct flight *self)
{
    struct call *call = &self->call;
    const struct error *err = answer_error(&self->answer);
    approval_cancel(&self->approval);
    list_remove(&self->sandbox_observer.link);
    if (self->is_work)
        sandbox_end_work(call->sandbox);
    if (has_flag(self, OP_RUNS_CODE) && (self->audit_run || err))
        metrics_count(call->broker->metrics, COUNTER_RUNS,
                      !self->audit_run ? "refused"
                      : err            ? "failed"
                                       : ending_outcome(self->answer.reply));
    if (!self->audit_run) {
        struct audit_subject subject = subject_of(self);
        if (err && is_refusal(self, err))
            audit_refusal(call->broker->audit, &subject, err);
        conclude(self);
        return;
    }
    if (self->stage == STAGE_RUNNING && call->cpu_ms < 0 && is_measured(self)) {
        uint64_t cpu_us = jail_cpu_us(call->sandbox->jail);
        call->cpu_ms = cpu_us > self->cpu_before_us ? (int64_t)(cpu_us - self->cpu_before_us) / 1000 : 0;
        call->memory_bytes = (int64_t)jail_memory_peak_bytes(call->sandbox->jail);
        sandbox_charge_cpu(call->sandbox);
    } else if (!call->sandbox && call->cpu_ms > 0) {
        access_charge_cpu(call->broker->access, call->principal, call->cpu_ms * 1000);
    }
    struct audit_result result = {
        .reply = self->answer.reply, .failure = err, .cpu_ms = call->cpu_ms, .memory_bytes = call->memory_bytes
    };
    self->stage = STAGE_RECORDING;
    audit_finish(take_ptr(&self->audit_run), &result, on_audit_finished, self);
}

static void report(const struct flight *self)
{
    /* A call that makes a sandbox names it only in its reply. */
    const char *sandbox_id = *self->sandbox_id ? self->sandbox_id : json_get_text(self->answer.reply, "sandbox_id");
    const struct call_ending ending = { sandbox_id, self->answer.reply, answer_error(&self->answer),
                                        clock_monotonic_us() - self->arrived_us, self->in_background };
    activity_note_call(&self->call, self->agent_id, &ending);
    activity_log_call(&self->call, self->request_id, self->answer.status, &ending);
}

static void answer_and_free(struct flight *self)
{
    struct call *call = &self->call;
    struct sink *sink = take_ptr(&self->sink);
    if (sink)
        sink->done(sink, self->answer.status, self->answer.reply, answer_error(&self->answer));
    report(self);
    call->broker->calls->count--;
    list_remove(&self->link);
    list_remove(&self->due_link);
    drop_sandbox(call);
    principal_unref(&call->principal);
    frontend_cell_destroy(&call->frontend);
    json_decref(call->args);
    json_decref(call->ended_sandbox);
    json_decref(self->answer.reply);
    free(self->request_id);
    free(self->idempotency_key);
    free(self->agent_id);
    free(self);
}

static void carry_out_cancel(struct flight *self)
{
    struct call *call = &self->call;
    if (self->stage == STAGE_WAITING) {
        give_up(self);
    } else if (self->stage == STAGE_RUNNING && call->hooks && call->hooks->cancel) {
        call->hooks->cancel(call);
    }
}

static void do_chores(struct flight *self)
{
    struct call *call = &self->call;
    unsigned chores = self->chores;
    self->chores = 0;
    if (chores & CHORE_ANSWER) {
        answer_and_free(self);
        return;
    }
    if (chores & CHORE_ADMIT)
        admit(self);
    if (chores & CHORE_CANCEL)
        carry_out_cancel(self);
    if (chores & CHORE_RESUME && self->stage == STAGE_RUNNING && !call->paused && call->hooks && call->hooks->resume)
        call->hooks->resume(call);
    if (chores & CHORE_WANT_UPLOAD && self->stage == STAGE_RUNNING && self->sink && self->sink->wants_upload)
        self->sink->wants_upload(self->sink);
}

static void on_turn(void *arg)
{
    /* Chores that these give rise to wait for the next turn, so that I/O is never starved. */
    struct calls *calls = arg;
    struct list due;
    list_append(&calls->due, &due);
    list_remove(&calls->due);
    for (struct flight *self = NULL; (self = list_first(&due, struct flight, due_link));) {
        list_remove(&self->due_link);
        do_chores(self);
    }
}

struct calls *calls_new(struct broker *broker)
{
    struct calls *self = xnew(struct calls);
    int64_t replay_mb = json_get_integer(json_object_get(broker->config, "requests"), "replay_mb", 0);
    self->broker = broker;
    self->turn = timer_new(broker->loop, on_turn, self);
    self->retries = retries_new(broker->store, broker->budget, (size_t)replay_mb << 20);
    list_init(&self->all);
    list_init(&self->due);
    return self;
}

int calls_recall(struct calls *self, struct error *err)
{
    return retries_recall(self->retries, err);
}

void calls_destroy(struct calls **pointer)
{
    auto_free struct calls *self = take_ptr(pointer);
    if (!self)
        return;
    timer_destroy(&self->turn);
    retries_destroy(&self->retries);
}

size_t calls_count(const struct calls *self)
{
    return self->count;
}

size_t calls_awaited(const struct calls *self)
{
    size_t count = 0;
    list_each (call, &self->all, struct flight, link) {
        bool does_work = call->call.operation->flags & (OP_RUNS_CODE | OP_UPLOADS | OP_DOWNLOADS);
        count += does_work && !call->in_background && (call->sink || call->retry);
    }
    return count;
}

static const char *cause_of_wait(const struct flight *self)
{
    const struct call_hooks *hooks = self->call.hooks;
    if (self->stage == STAGE_RUNNING)
        return hooks && hooks->waits_for ? hooks->waits_for(&self->call) : NULL;
    return self->approval ? "approval" : self->stage == STAGE_WAITING && self->call.sandbox ? "sandbox" : NULL;
}

json_t *calls_waiting(const struct calls *self, const char *key_id)
{
    json_t *waiting = json_array();
    list_each (each, &self->all, struct flight, link) {
        const struct call *call = &each->call;
        if (!cause_of_wait(each) || (key_id && strcmp(call->principal->key_id, key_id) != 0))
            continue;
        json_array_append_new(waiting,
                              json_pack("{ss ss? ss ss so ss sI so*}", "request_id", each->request_id, "run_id",
                                        *call->run_id ? call->run_id : NULL, "key_id", call->principal->key_id,
                                        "operation", call->operation->name, "sandbox_id",
                                        json_text(subject_of(each).sandbox_id), "waits_for", cause_of_wait(each),
                                        "waited_ms", (json_int_t)(clock_monotonic_us() - each->arrived_us) / 1000,
                                        "approval", each->approval ? approval_ticket(each->approval) : NULL));
    }
    return waiting;
}

size_t calls_count_waiting(const struct calls *self, const char *waits_for)
{
    size_t count = 0;
    list_each (each, &self->all, struct flight, link)
        count += cause_of_wait(each) && strcmp(cause_of_wait(each), waits_for) == 0;
    return count;
}

void calls_explain_wait(const struct calls *self, const char *run_id, json_t *reply)
{
    list_each (each, &self->all, struct flight, link) {
        if (!each->approval || strcmp(each->call.run_id, run_id) != 0)
            continue;
        json_t *ticket = approval_ticket(each->approval);
        auto_notices struct notices notices = { 0 };
        notices_add(&notices, NOTICE_APPROVAL_NEEDED, "It has not started: it waits for an admin's approval, until %s.",
                    json_get_text(ticket, "expires_at"));
        json_object_set_new(notices_put(&notices, reply), "approval", ticket);
    }
}

void calls_refuse_code(struct calls *self)
{
    self->refusing_code = true;
}

void calls_cancel_all(struct calls *self, const struct principal *caller)
{
    list_each (call, &self->all, struct flight, link) {
        if (!caller || strcmp(call->call.principal->key_id, caller->key_id) == 0)
            call_cancel(&call->call);
    }
}

void calls_cancel_withdrawn(struct calls *self)
{
    list_each (call, &self->all, struct flight, link) {
        if (call->call.principal->withdrawn)
            call_cancel(&call->call);
    }
}

void calls_cancel_code(struct broker *broker, const struct principal *caller)
{
    list_each (call, &broker->calls->all, struct flight, link) {
        if (call->call.principal == caller && has_flag(call, OP_RUNS_CODE))
            call_cancel(&call->call);
    }
}

void calls_cancel_keyed(struct calls *self, const struct principal *caller, const char *idempotency_key)
{
    retries_forestall(self->retries, caller->key_id, idempotency_key);
    list_each (call, &self->all, struct flight, link) {
        if (call->idempotency_key && strcmp(call->idempotency_key, idempotency_key) == 0 &&
            strcmp(call->call.principal->key_id, caller->key_id) == 0)
            call_cancel(&call->call);
    }
}

struct call *call_start(struct broker *broker, const struct call_request *request, struct sink *sink)
{
    struct flight *self = xnew(struct flight);
    self->arrived_us = broker->share.wanted_us = clock_monotonic_us();
    self->call = (struct call){ .broker = broker,
                                .operation = request->operation,
                                .principal = principal_ref(request->principal),
                                .args = request->args ? json_incref(request->args) : json_object(),
                                .arrived_ms = self->arrived_us / 1000,
                                .uploads = request->uploads,
                                .upload_size = request->upload_size,
                                .takes_bytes = sink->bytes != NULL,
                                .frontend = frontend_cell_copy(request->frontend),
                                .door = request->door,
                                .cpu_ms = -1,
                                .memory_bytes = -1 };
    char made_id[17];
    if (!request->request_id)
        random_hex(made_id, sizeof(made_id));
    self->sink = sink;
    self->request_id = xstrdup(request->request_id ? request->request_id : made_id);
    /* Raw content is not part of the arguments, so two such calls cannot be compared. */
    self->idempotency_key = request->uploads || sink->bytes ? NULL : xstrdup(request->idempotency_key);
    list_init(&self->waiter.link);
    list_init(&self->sandbox_observer.link);
    list_append(&broker->calls->all, &self->link);
    broker->calls->count++;
    schedule(self, CHORE_ADMIT);
    return &self->call;
}

void call_cancel(struct call *call)
{
    struct flight *self = flight_of(call);
    if (!self->cancelled)
        schedule(self, CHORE_CANCEL);
    self->cancelled = true;
}

void call_leave(struct call *call)
{
    struct flight *self = flight_of(call);
    self->sink = NULL;
    if (!self->idempotency_key || !list_empty(&self->waiter.link))
        call_cancel(call);
    else
        call_set_paused(call, false);
}

bool call_upload(struct call *call, const char *data, size_t size)
{
    if (flight_of(call)->stage != STAGE_RUNNING || !call->hooks || !call->hooks->upload)
        return false;
    return call->hooks->upload(call, data, size);
}

void call_upload_end(struct call *call)
{
    if (flight_of(call)->stage == STAGE_RUNNING && call->hooks && call->hooks->upload_end)
        call->hooks->upload_end(call);
}

void call_set_paused(struct call *call, bool paused)
{
    if (call->paused && !paused)
        schedule(flight_of(call), CHORE_RESUME);
    call->paused = paused;
}

void call_reply_status(struct call *call, int status, json_t *reply)
{
    struct flight *self = flight_of(call);
    assert(self->stage < STAGE_RECORDING);
    self->answer = (struct answer){ .status = status, .reply = reply };
    record_end(self);
}

void call_reply(struct call *call, json_t *reply)
{
    call_reply_status(call, call->operation->status ? call->operation->status : 200, reply);
}

void call_fail(struct call *call, const struct error *err)
{
    struct flight *self = flight_of(call);
    assert(self->stage < STAGE_RECORDING && err->kind != ERR_NONE);
    self->answer = (struct answer){ .error = *err };
    record_end(self);
}

void call_refuse(struct call *call, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *message = xvasprintf(format, args);
    va_end(args);
    struct error err;
    error_set(&err, kind, "%s", message);
    call_fail(call, &err);
}

const char *call_agent_id(const struct call *call)
{
    return flight_of(call)->agent_id;
}

bool call_is_abandoned(const struct call *call)
{
    const struct flight *self = flight_of(call);
    return !self->sink && (!self->retry || self->cancelled);
}

bool call_has_listener(const struct call *call)
{
    const struct sink *sink = flight_of(call)->sink;
    return sink && sink->event;
}

void call_emit(struct call *call, json_t *event)
{
    struct sink *sink = flight_of(call)->sink;
    struct error refusal;
    /* A watch has no end of its own, and must not outlast its key. */
    if (call->operation->flags & OP_READ_ONLY && principal_check_standing(call->principal, &refusal) < 0)
        call_cancel(call);
    else if (call_has_listener(call))
        sink->event(sink, event);
    json_decref(event);
}

void call_emit_text(struct call *call, const char *type, const char *text, size_t size)
{
    if (call_has_listener(call))
        call_emit(call, json_pack("{ss so}", "type", type, "text", json_bytes(text, size)));
}

void call_send_bytes(struct call *call, const char *data, size_t size)
{
    struct sink *sink = flight_of(call)->sink;
    if (sink && sink->bytes)
        sink->bytes(sink, data, size);
}

void call_send_message(struct call *call, enum jmsg_channel channel, struct jmsg *message)
{
    struct sink *sink = flight_of(call)->sink;
    if (sink && sink->message)
        sink->message(sink, channel, message);
}

void call_want_upload(struct call *call)
{
    schedule(flight_of(call), CHORE_WANT_UPLOAD);
}

void call_hand_over(struct call *call, json_t *reply, struct sink *heir)
{
    struct flight *self = flight_of(call);
    struct sink *door = self->sink;
    self->sink = heir;
    self->in_background = true;
    if (self->approval)
        calls_explain_wait(call->broker->calls, call->run_id, reply);
    call_set_paused(call, false);
    if (self->retry)
        retry_settle(take_ptr(&self->retry), &(struct answer){ .status = 202, .reply = reply });
    if (door)
        door->done(door, 202, reply, NULL);
    json_decref(reply);
}

bool call_is_in_background(const struct call *call)
{
    return flight_of(call)->in_background;
}

void call_go_background(struct call *call, json_t *reply)
{
    call_hand_over(call, reply, NULL);
}

void call_record_action(struct call *call, json_t *details)
{
    struct audit_subject subject = subject_of(flight_of(call));
    audit_action(call->broker->audit, &subject, details);
}
