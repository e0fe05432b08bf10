/* tasks.c: reading, listing and killing calls in the background. */
#include "broker/sandboxes/tasks.h"
#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/calls.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/command.h"
#include "broker/tools/tool_calls.h"

#include <string.h>

/* Longer than it takes to interrupt a cell, and then kill its kernel. */
#define KILL_WAIT_MS 10000

/* A call that waits for a task. The task is running, so it stays valid until `changed`. */
struct poll {
    struct call *call;
    struct task *task;
    struct task_waiter waiter;
    struct timer *deadline;
    bool until_end;
};

static json_t *summary_of(const struct task *task)
{
    static const char *const state_names[] = { "running", "done", "killed", "failed" };
    char created[TIMESTAMP_SIZE];
    clock_format(created, task->created_us);
    return json_pack("{ss ss ss ss}", "task_id", task->id, "operation", task->operation, "state",
                     state_names[task->state], "created_at", created);
}

static uint64_t offset_in(const json_t *args, const char *name)
{
    return (uint64_t)json_get_integer(args, name, 0);
}

static void add_stream(json_t *reply, const json_t *args, const struct clip *clip, const char *name,
                       const char *offset_name, bool *truncated)
{
    auto_buffer struct buffer text = { 0 };
    size_t most = (size_t)json_get_integer(args, "max_bytes", INT32_MAX);
    uint64_t offset = clip_read(clip, offset_in(args, offset_name), most, &text, truncated);
    /* A read stops where text was omitted. Going on from there puts the end of the output in this same reply. */
    if (offset < clip->total && text.size + 4 <= most) {
        auto_buffer struct buffer rest = { 0 };
        uint64_t from = offset;
        offset = clip_read(clip, from, most - text.size, &rest, truncated);
        if (offset - from > rest.size)
            buffer_printf(&text, CLIP_OMISSION, offset - from - rest.size);
        buffer_append(&text, rest.data, rest.size);
    }
    json_object_set_new(reply, name, json_bytes(text.data, text.size));
    json_object_set_new(reply, offset_name, json_integer((json_int_t)offset));
}

static json_t *tool_calls_of(const struct call *call, const struct task *task)
{
    return task->state == TASK_RUNNING ? tool_calls_of_run(call->sandbox, task->id) : json_array();
}

static void reply_with(struct call *call, const struct task *task)
{
    bool truncated = false;
    json_t *reply = summary_of(task);
    add_stream(reply, call->args, &task->output[OUTPUT_STDOUT], "stdout", "stdout_offset", &truncated);
    add_stream(reply, call->args, &task->output[OUTPUT_STDERR], "stderr", "stderr_offset", &truncated);
    bool more = offset_in(reply, "stdout_offset") < task->output[OUTPUT_STDOUT].total ||
                offset_in(reply, "stderr_offset") < task->output[OUTPUT_STDERR].total;
    json_object_update_new(reply, json_pack("{sb sb so sO? sO*}", "truncated", truncated, "more", more, "tool_calls",
                                            tool_calls_of(call, task), "result", task->result, "error", task->error));
    if (task->state == TASK_RUNNING)
        calls_explain_wait(call->broker->calls, task->id, reply);
    call_reply(call, reply);
}

static void finish_poll(void *arg)
{
    auto_free struct poll *self = arg;
    list_remove(&self->waiter.link);
    timer_destroy(&self->deadline);
    reply_with(self->call, self->task);
}

/* A tool call is news even to one who waits for the end, which cannot come before its answer. */
static bool has_news(const struct task *task, const struct call *call, bool until_end)
{
    const json_t *args = call->args;
    json_auto_t *tool_calls = task->stop ? tool_calls_of(call, task) : NULL;
    return task->state != TASK_RUNNING || json_array_size(tool_calls) > 0 ||
           (!until_end && (task->output[OUTPUT_STDOUT].total > offset_in(args, "stdout_offset") ||
                           task->output[OUTPUT_STDERR].total > offset_in(args, "stderr_offset")));
}

static void on_task_changed(struct task_waiter *waiter)
{
    struct poll *self = container_of(waiter, struct poll, waiter);
    if (has_news(self->task, self->call, self->until_end))
        finish_poll(self);
    else
        task_wait(self->task, waiter);
}

static void on_cancel(struct call *call)
{
    finish_poll(call->state);
}

static void reply_when_news(struct call *call, struct task *task, uint64_t wait_ms, bool until_end)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    if (wait_ms == 0 || has_news(task, call, until_end)) {
        reply_with(call, task);
        return;
    }
    struct poll *self = xnew(struct poll);
    *self = (struct poll){ .call = call,
                           .task = task,
                           .waiter.changed = on_task_changed,
                           .deadline = timer_new(call->broker->loop, finish_poll, self),
                           .until_end = until_end };
    call->hooks = &hooks;
    call->state = self;
    task_wait(task, &self->waiter);
    timer_start(self->deadline, wait_ms);
}

/* Ends the call if there is no such task. */
static struct task *named_task(struct call *call)
{
    const char *task_id = json_get_text(call->args, "task_id");
    struct task *task = tasks_find(call->sandbox, task_id);
    struct error err;
    if (task && !task->was_dropped) {
        holding_touch(&task->holding);
        return task;
    }
    if (task)
        error_set_code(
            &err, ERR_GONE, "reply_expired",
            "task %s has ended, but its output and result were dropped to stay within http.max_buffered_bytes",
            task_id);
    else
        error_set_code(&err, ERR_NOT_FOUND, "task_not_found", "sandbox %s has no task %s", call->sandbox->id, task_id);
    call_fail(call, &err);
    return NULL;
}

static void get_task(struct call *call)
{
    struct task *task = named_task(call);
    if (task)
        reply_when_news(call, task, (uint64_t)(json_get_number(call->args, "wait_s", 0) * 1000),
                        strcmp(json_get_text(call->args, "wait_for"), "end") == 0);
}

static void kill_task(struct call *call)
{
    struct task *task = named_task(call);
    if (!task)
        return;
    if (task->state == TASK_RUNNING)
        task_kill(task);
    reply_when_news(call, task, KILL_WAIT_MS, true);
}

static int feed(const struct task *task, const json_t *args, struct error *err)
{
    const json_t *text = json_object_get(args, "text");
    if (!task->command)
        return error_set_code(err, ERR_CONFLICT, "stdin_closed", "%s",
                              task->state == TASK_RUNNING
                                  ? "only a task of exec_command with keep_stdin_open takes input"
                                  : "the task has ended");
    if (text && command_write(task->command, json_string_value(text), json_string_length(text), err) < 0)
        return -1;
    if (json_get_bool(args, "close"))
        command_close_input(task->command);
    return 0;
}

static void write_task(struct call *call)
{
    struct error err;
    struct task *task = named_task(call);
    if (!task)
        return;
    if (feed(task, call->args, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    json_object_update_missing_new(call->args,
                                   json_pack("{sI sI}", "stdout_offset", (json_int_t)task->output[OUTPUT_STDOUT].total,
                                             "stderr_offset", (json_int_t)task->output[OUTPUT_STDERR].total));
    reply_when_news(call, task, (uint64_t)(json_get_number(call->args, "wait_s", 0) * 1000), false);
}

static void list_tasks(struct call *call)
{
    json_auto_t *tasks = json_array();
    list_each (task, &call->sandbox->tasks, struct task, link)
        json_array_append_new(tasks, summary_of(task));
    call_reply(call, page_of(tasks, "tasks", "created_at", call->args));
}

static void cancel_call(struct call *call)
{
    calls_cancel_keyed(call->broker->calls, call->principal, json_get_text(call->args, "idempotency_key"));
    call_reply(call, NULL);
}

#define TASK_FIELDS(offsets_are_internal)                                                                              \
    { "task_id", FIELD_STRING, .required = true, .max = 64 }, SANDBOX_ID_FIELD,                                        \
        { "stdout_offset", FIELD_INTEGER, .internal = offsets_are_internal },                                          \
        { "stderr_offset", FIELD_INTEGER, .internal = offsets_are_internal },                                          \
    {                                                                                                                  \
        "max_bytes", FIELD_INTEGER, .internal = true, .min = 4, .help = "The most to return of each stream."           \
    }

static const struct field get_fields[] = {
    TASK_FIELDS(false),
    { "wait_s", FIELD_NUMBER, .max = 300, .help = "Wait this long for it to print more or end." },
    { "wait_for", FIELD_STRING, .fallback = "\"output\"", .choices = (const char *const[]){ "output", "end", NULL } },
    { 0 },
};
static const struct field write_fields[] = {
    TASK_FIELDS(true),
    { "text", FIELD_TEXT, .help = "End a line with \\n." },
    { "close", FIELD_BOOLEAN, .help = "Then end its input." },
    { "wait_s", FIELD_NUMBER, .max = 300, .fallback = "2", .help = "Wait this long for it to print more or end." },
    { 0 },
};
static const struct field kill_fields[] = { TASK_FIELDS(true), { 0 } };
static const struct field list_fields[] = { SANDBOX_ID_FIELD, LIMIT_FIELD, CURSOR_FIELD, { 0 } };
static const struct field cancel_fields[] = {
    { "idempotency_key", FIELD_STRING, .required = true, .min = 1, .max = 255 },
    { "sandbox_id", FIELD_STRING, .max = 128,
      .help = "The call's sandbox, by which a cluster's router finds its node." },
    { 0 },
};

const struct operation task_operations[] = {
    { .name = "get_task",
      .method = "GET",
      .route = "/v1/sandboxes/{sandbox_id}/tasks/{task_id}",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "Read a background task's output from the given offsets, and its result",
      .tool_group = TOOL_DEFAULT,
      .tool_help = "Read a background task's output and result. Pass back the offsets to get only what is new.",
      .fields = get_fields,
      .reply = &task_shape,
      .run = get_task },
    { .name = "kill_task",
      .method = "DELETE",
      .route = "/v1/sandboxes/{sandbox_id}/tasks/{task_id}",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
      .summary = "End a background task and its child processes",
      .tool_group = TOOL_DEFAULT,
      .fields = kill_fields,
      .reply = &task_shape,
      .run = kill_task },
    { .name = "write_task",
      .governed_by = "exec_command",
      .method = "POST",
      .route = "/v1/sandboxes/{sandbox_id}/tasks/{task_id}/input",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_FEEDS_CODE | OP_DESTRUCTIVE,
      .summary = "Send input to a background command with keep_stdin_open, and get what it prints next",
      .tool_group = TOOL_CODING,
      .fields = write_fields,
      .reply = &task_shape,
      .run = write_task },
    { .name = "list_tasks",
      .method = "GET",
      .route = "/v1/sandboxes/{sandbox_id}/tasks",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "List a sandbox's background tasks",
      .tool_group = TOOL_SANDBOXES,
      .fields = list_fields,
      .reply = PAGE_OF("tasks", &task_summary_shape),
      .run = list_tasks },
    /* No policy can forbid it, as none can forbid hanging up. */
    { .name = "cancel_call",
      .method = "DELETE",
      .route = "/v1/calls/{idempotency_key}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_IDEMPOTENT | OP_INTERNAL,
      .summary = "Stop the call that has this Idempotency-Key, as hanging up stops one that has none",
      .fields = cancel_fields,
      .run = cancel_call },
    { 0 },
};
