/* cells.c: a context's history as it grows. The stream carries the latest state rather than each step, so a cell that
 * prints without end costs a watcher no more than the history holds, and never waits for one. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/sandbox.h"
#include "kernel_mgr/context/context.h"
#include "kernel_mgr/output/history.h"

#define LOOK_MS 100
#define MAX_WATCHES_PER_SANDBOX 32

struct watching {
    struct call *call;
    struct sandbox_observer observer;
    struct timer *timer;
    bool is_cancelled;

    /* What the reader has. */
    json_t *contexts;
    struct history_mark mark;

    /* While the thread pool describes a change. */
    struct history_changes *changes;
    json_t *described;
};

static void finish(struct watching *self, const struct error *err)
{
    struct call *call = self->call;
    list_remove(&self->observer.link);
    timer_destroy(&self->timer);
    json_decref(self->contexts);
    free(self);
    if (err)
        call_fail(call, err);
    else
        call_reply(call, json_object());
}

static void describe_changes(void *arg)
{
    struct watching *self = arg;
    self->described = history_changes_json(self->changes);
}

static void send_changes(void *arg)
{
    struct watching *self = arg;
    history_changes_destroy(&self->changes);
    json_object_set_new(self->described, "type", json_string("cells"));
    call_emit(self->call, take_ptr(&self->described));
    timer_start(self->timer, self->is_cancelled ? 0 : LOOK_MS);
}

static void send_contexts(struct watching *self)
{
    json_auto_t *contexts = sandbox_describe_contexts(self->call->sandbox);
    if (json_equal(contexts, self->contexts))
        return;
    json_decref(self->contexts);
    self->contexts = json_incref(contexts);
    call_emit(self->call, json_pack("{ss sO}", "type", "contexts", "contexts", contexts));
}

/* A context that is asleep, or not there yet, has no history to read. */
static void send_news(struct watching *self)
{
    const struct sandbox *sandbox = self->call->sandbox;
    send_contexts(self);
    const struct context *context =
        sandbox->contexts ? sandbox_context(sandbox, json_get_text(self->call->args, "context_id")) : NULL;
    self->changes = context ? history_changes_since(context_history(context), &self->mark) : NULL;
    if (self->changes)
        pool_run(self->call->broker->loop, describe_changes, send_changes, self);
}

static void look(void *arg)
{
    struct watching *self = arg;
    struct error err;
    if (self->changes)
        return;
    bool has_ended = sandbox_check_alive(self->call->sandbox, &err) < 0;
    if (has_ended || self->is_cancelled) {
        finish(self, has_ended ? &err : NULL);
        return;
    }
    if (!self->call->paused && !sandbox_is_changing(self->call->sandbox))
        send_news(self);
    timer_start(self->timer, LOOK_MS);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    timer_start(container_of(observer, struct watching, observer)->timer, 0);
}

static void on_cancel(struct call *call)
{
    struct watching *self = call->state;
    self->is_cancelled = true;
    look(self);
}

static size_t count_watches(const struct sandbox *sandbox)
{
    size_t count = 0;
    for (struct sandbox_observer *other = NULL; (other = sandbox_next_observer(sandbox, on_sandbox_changed, other));)
        count++;
    return count;
}

static void watch_cells(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    if (!call_has_listener(call)) {
        call_refuse(call, ERR_INVALID, "a watch is a stream: send Accept: application/x-ndjson");
        return;
    }
    if (count_watches(call->sandbox) == MAX_WATCHES_PER_SANDBOX) {
        call_refuse(call, ERR_CONFLICT, "a sandbox's cells can have %d watches at a time", MAX_WATCHES_PER_SANDBOX);
        return;
    }
    struct watching *self = xnew(struct watching);
    *self = (struct watching){ .call = call,
                               .observer.changed = on_sandbox_changed,
                               .timer = timer_new(call->broker->loop, look, self) };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    timer_start(self->timer, 0);
}

// clang-format off
static const struct field fields[] = { SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, { 0 } };

static const struct shape contexts_event = { "ContextsEvent", MEMBERS(
    EVENT_TYPE("contexts"),
    { "contexts", ARRAY_OF(.shape = &context_shape), .help = "All of the sandbox's: first, and after each change." }) };

static const struct shape output_shape = { "CellOutput", MEMBERS(
    { "id", FIELD_INTEGER, .help = "An output that changes gets a new one." },
    { "output", FIELD_MAP, .optional = true,
      .help = "As in nbformat, or {output_type: tool_call, name, arguments, result?, error?} with each as short text. "
              "Absent if this id was sent before." }) };

static const struct shape cell_shape = { "Cell", MEMBERS(
    { "number", FIELD_INTEGER, .help = "Its place in the history. It replaces an earlier cell of this number." },
    { "source", FIELD_STRING, CHOICES("api", "frontend", "note"), .help = "A note is the broker's own sentence." },
    { "code", FIELD_TEXT, .optional = true, .help = "Absent if it was sent before." },
    { "execution_count", FIELD_INTEGER, .nullable = true },
    { "running", .type = FIELD_BOOLEAN },
    { "truncated", .type = FIELD_BOOLEAN },
    { "started_at", FIELD_STRING, .nullable = true },
    { "duration_ms", FIELD_INTEGER, .nullable = true },
    { "run_id", FIELD_TEXT, .optional = true },
    { "key_name", FIELD_TEXT, .optional = true },
    { "agent_id", FIELD_TEXT, .optional = true },
    { "door", FIELD_TEXT, .optional = true },
    { "outputs", ARRAY_OF(.shape = &output_shape) }) };

static const struct shape cells_event = { "CellsEvent", MEMBERS(
    EVENT_TYPE("cells"),
    { "reset", FIELD_BOOLEAN, .help = "Forget the cells that were sent before." },
    { "dropped", FIELD_INTEGER, .help = "Cells up to this number have left the history." },
    { "cells", ARRAY_OF(.shape = &cell_shape), .help = "Those that are new or have changed." }) };
// clang-format on

const struct operation cell_operations[] = {
    { .name = "watch_cells",
      .governed_by = "get_notebook",
      .method = "GET",
      .route = "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/cells",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_READ_ONLY | OP_STREAMS | OP_OBSERVES | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "Follow a context's cells, whoever runs them, without waking the sandbox or keeping it awake",
      .fields = fields,
      .reply = &(const struct shape){ 0 },
      .events = SHAPES(&contexts_event, &cells_event),
      .run = watch_cells },
    { 0 },
};
