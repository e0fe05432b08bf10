#include "broker/tools/tool_calls.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/sandboxes/sandbox.h"

#include <string.h>

struct tool_call {
    struct sandbox_observer observer; /* By which its sandbox's other calls find it. */
    struct call *call;
    json_t *description;
    struct timer *deadline;
};

static struct call *finish(struct tool_call *self)
{
    struct call *call = self->call;
    list_remove(&self->observer.link);
    timer_destroy(&self->deadline);
    json_decref(self->description);
    free(self);
    return call;
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        call_fail(finish(container_of(observer, struct tool_call, observer)), &err);
}

static struct tool_call *next_waiting(const struct sandbox *sandbox, struct tool_call *after)
{
    struct sandbox_observer *next = sandbox_next_observer(sandbox, on_sandbox_changed, after ? &after->observer : NULL);
    return next ? container_of(next, struct tool_call, observer) : NULL;
}

static void on_overdue(void *arg)
{
    struct call *call = finish(arg);
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "tool_timeout", "no answer came within the tool_timeout_s of %g",
                   json_get_number(call->args, "tool_timeout_s", 0));
    call_fail(call, &err);
}

static void on_cancel(struct call *call)
{
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled");
    call_fail(finish(call->state), &err);
}

void tool_calls_ask(struct call *call, const char *call_id)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    struct tool_call *self = xnew(struct tool_call);
    *self = (struct tool_call){ .observer.changed = on_sandbox_changed,
                                .call = call,
                                .description = json_pack("{ss sO sO}", "call_id", call_id, "name",
                                                         json_object_get(call->args, "tool"), "arguments",
                                                         json_object_get(call->args, "arguments")),
                                .deadline = timer_new(call->broker->loop, on_overdue, self) };
    call->hooks = &hooks;
    call->state = self;
    sandbox_observe(call->sandbox, &self->observer);
    timer_start(self->deadline, (uint64_t)(json_get_number(call->args, "tool_timeout_s", 0) * 1000));
    json_t *event = json_pack("{ss}", "type", "tool_call");
    json_object_update(event, self->description);
    call_emit(call, event);
}

int tool_calls_answer(const struct sandbox *sandbox, const char *call_id, json_t *answer, struct error *err)
{
    for (struct tool_call *self = NULL; (self = next_waiting(sandbox, self));) {
        if (strcmp(json_get_text(self->description, "call_id"), call_id) == 0) {
            call_reply(finish(self), answer);
            return 0;
        }
    }
    json_decref(answer);
    return error_set_code(err, ERR_NOT_FOUND, "tool_call_not_found",
                          "no tool call %s waits in sandbox %s: it was answered or withdrawn, or its time ran out",
                          call_id, sandbox->id);
}

json_t *tool_calls_of_run(const struct sandbox *sandbox, const char *run_id)
{
    json_t *waiting = json_array();
    for (struct tool_call *self = NULL; (self = next_waiting(sandbox, self));) {
        if (strcmp(json_get_text(self->call->args, "run_id"), run_id) == 0)
            json_array_append(waiting, self->description);
    }
    return waiting;
}
