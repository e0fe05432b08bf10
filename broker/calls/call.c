#include "broker/calls/call_private.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/frontend.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const struct field request_settings[] = {
    { "code_bytes", FIELD_INTEGER, .min = 1, .max = 64 << 20, .fallback = "1048576",
      .help = "The largest `code` or `command`." },
    { "replay_mb", FIELD_INTEGER, .min = 1, .max = 65536, .fallback = "64",
      .help = "Replies kept for Idempotency-Key retries." },
    { 0 },
};

static void schedule(struct call_private *self, enum chore chore)
{
    struct calls *calls = self->call.broker->calls;
    if (self->chores == 0)
        list_append(&calls->due, &self->due_link);
    self->chores |= chore;
    timer_start(calls->turn, 0);
}

static void report(const struct call_private *self)
{
    const struct call *call = &self->call;
    const struct error *err = answer_error(&self->answer);
    uint64_t duration_us = clock_monotonic_us() - self->arrived_us;
    metrics_time_call(call->broker->metrics, call->operation->name, duration_us);
    if (err)
        metrics_count(call->broker->metrics, COUNTER_REFUSALS, err->code);
    char status[16], duration[32];
    snprintf(status, sizeof(status), "%d", err ? error_http_status(err) : self->answer.status);
    snprintf(duration, sizeof(duration), "%" PRIu64 ".%03" PRIu64, duration_us / 1000, duration_us % 1000);
    /* A call that makes a sandbox names it only in its reply. */
    const char *sandbox_id = *self->sandbox_id ? self->sandbox_id : json_get_text(self->answer.reply, "sandbox_id");
    /* Other messages may quote what the client sent. */
    bool our_fault = err && err->kind == ERR_INTERNAL;
    log_event(our_fault ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, "call", "request_id", self->request_id, "door", call->door,
              "key_id", call->principal->key_id, "operation", call->operation->name, "sandbox_id", sandbox_id, "run_id",
              *call->run_id ? call->run_id : NULL, "status", status, "code", err ? err->code : NULL, "duration_ms",
              duration, "cause", our_fault ? err->message : NULL, NULL);
}

static void answer_and_free(struct call_private *self)
{
    struct call *call = &self->call;
    struct sink *sink = take_ptr(&self->sink);
    if (sink)
        sink->done(sink, self->answer.status, self->answer.reply, answer_error(&self->answer));
    report(self);
    call->broker->calls->count--;
    list_remove(&self->link);
    list_remove(&self->due_link);
    call_drop_sandbox(call);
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

static void carry_out_cancel(struct call_private *self)
{
    struct call *call = &self->call;
    if (self->stage == STAGE_WAITING) {
        admission_give_up(self);
    } else if (self->stage == STAGE_RUNNING && call->hooks && call->hooks->cancel) {
        call->hooks->cancel(call);
    }
}

static void do_chores(struct call_private *self)
{
    struct call *call = &self->call;
    unsigned chores = self->chores;
    self->chores = 0;
    if (chores & CHORE_ANSWER) {
        answer_and_free(self);
        return;
    }
    if (chores & CHORE_ADMIT)
        admission_begin(self);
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
    for (struct call_private *self = NULL; (self = list_first(&due, struct call_private, due_link));) {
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
    self->retries = retries_new((size_t)replay_mb << 20);
    list_init(&self->all);
    list_init(&self->due);
    return self;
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
    list_each (call, &self->all, struct call_private, link) {
        bool does_work = call->call.operation->flags & (OP_RUNS_CODE | OP_UPLOADS | OP_DOWNLOADS);
        count += does_work && !call->in_background && (call->sink || call->retry);
    }
    return count;
}

void calls_refuse_code(struct calls *self)
{
    self->refusing_code = true;
}

void calls_cancel_all(struct calls *self, const struct principal *caller)
{
    list_each (call, &self->all, struct call_private, link) {
        if (!caller || strcmp(call->call.principal->key_id, caller->key_id) == 0)
            call_cancel(&call->call);
    }
}

struct call *call_start(struct broker *broker, const struct call_request *request, struct sink *sink)
{
    struct call_private *self = xnew(struct call_private);
    self->arrived_us = clock_monotonic_us();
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
    struct call_private *self = private_of(call);
    if (!self->cancelled)
        schedule(self, CHORE_CANCEL);
    self->cancelled = true;
}

void call_leave(struct call *call)
{
    struct call_private *self = private_of(call);
    self->sink = NULL;
    if (!self->idempotency_key || !list_empty(&self->waiter.link))
        call_cancel(call);
    else
        call_set_paused(call, false);
}

bool call_upload(struct call *call, const char *data, size_t size)
{
    if (private_of(call)->stage != STAGE_RUNNING || !call->hooks || !call->hooks->upload)
        return false;
    return call->hooks->upload(call, data, size);
}

void call_upload_end(struct call *call)
{
    if (private_of(call)->stage == STAGE_RUNNING && call->hooks && call->hooks->upload_end)
        call->hooks->upload_end(call);
}

void call_set_paused(struct call *call, bool paused)
{
    if (call->paused && !paused)
        schedule(private_of(call), CHORE_RESUME);
    call->paused = paused;
}

void call_conclude(struct call_private *self)
{
    self->stage = STAGE_ENDED;
    if (self->retry)
        retry_settle(take_ptr(&self->retry), &self->answer);
    schedule(self, CHORE_ANSWER);
}

void call_reply_status(struct call *call, int status, json_t *reply)
{
    struct call_private *self = private_of(call);
    assert(self->stage < STAGE_RECORDING);
    self->answer = (struct answer){ .status = status, .reply = reply };
    admission_record_end(self);
}

void call_reply(struct call *call, json_t *reply)
{
    call_reply_status(call, call->operation->status ? call->operation->status : 200, reply);
}

void call_fail(struct call *call, const struct error *err)
{
    struct call_private *self = private_of(call);
    assert(self->stage < STAGE_RECORDING && err->kind != ERR_NONE);
    self->answer = (struct answer){ .error = *err };
    admission_record_end(self);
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

bool call_is_abandoned(const struct call *call)
{
    return !private_of(call)->sink && !private_of(call)->retry;
}

bool call_has_listener(const struct call *call)
{
    const struct sink *sink = private_of(call)->sink;
    return sink && sink->event;
}

void call_emit(struct call *call, json_t *event)
{
    struct sink *sink = private_of(call)->sink;
    if (call_has_listener(call))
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
    struct sink *sink = private_of(call)->sink;
    if (sink && sink->bytes)
        sink->bytes(sink, data, size);
}

void call_want_upload(struct call *call)
{
    schedule(private_of(call), CHORE_WANT_UPLOAD);
}

void call_hand_over(struct call *call, json_t *reply, struct sink *heir)
{
    struct call_private *self = private_of(call);
    struct sink *door = self->sink;
    self->sink = heir;
    self->in_background = true;
    call_set_paused(call, false);
    if (self->retry)
        retry_settle(take_ptr(&self->retry), &(struct answer){ .status = 202, .reply = reply });
    if (door)
        door->done(door, 202, reply, NULL);
    json_decref(reply);
}

void call_go_background(struct call *call, json_t *reply)
{
    call_hand_over(call, reply, NULL);
}
