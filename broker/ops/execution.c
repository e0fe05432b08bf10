#include "broker/ops/execution.h"

#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/sandboxes/ports.h"
#include "broker/sandboxes/sandbox.h"
#include "broker/sandboxes/tasks.h"
#include "sandbox/changes/tracker.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/egress.h"

#include <inttypes.h>
#include <string.h>

static bool in_background(const struct execution *self)
{
    return json_get_bool(self->call->args, "background");
}

int execution_init(struct execution *self, struct call *call, struct error *err)
{
    *self = (struct execution){ .call = call };
    call->state = self;
    /* With no deadline of its own, a task ends with its sandbox. */
    self->timeout_s = json_get_number(call->args, "timeout_s", in_background(self) ? 0 : DEFAULT_TIMEOUT_S);
    return execution_check_room(self, err);
}

int execution_check_room(const struct execution *self, struct error *err)
{
    return in_background(self) && !call_is_in_background(self->call) ? tasks_check_room(self->call->sandbox, err) : 0;
}

uint64_t execution_deadline_ms(const struct execution *self)
{
    return self->timeout_s > 0 ? self->call->arrived_ms + (uint64_t)(self->timeout_s * 1000) : 0;
}

/* Stands in for the door of a call in the background. */
struct task_feed {
    struct sink sink;
    struct task *task;
};

static void feed_event(struct sink *sink, const json_t *event)
{
    const json_t *text = json_object_get(event, "text");
    const char *type = json_get_text(event, "type");
    struct task *task = container_of(sink, struct task_feed, sink)->task;
    if (text)
        task_append(task, strcmp(type, "stderr") == 0 ? OUTPUT_STDERR : OUTPUT_STDOUT, json_string_value(text),
                    json_string_length(text));
    else if (strcmp(type, "tool_call") == 0)
        task_wake_waiters(task);
}

static void feed_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    auto_free struct task_feed *feed = container_of(sink, struct task_feed, sink);
    task_finish(feed->task, reply, err);
}

static void stop_task(void *call)
{
    call_cancel(call);
}

static void become_task(struct call *call)
{
    struct task_feed *feed = xnew(struct task_feed);
    *feed = (struct task_feed){ .sink = { .event = feed_event, .done = feed_done },
                                .task = task_new(call->sandbox, call->run_id, call->operation->name, stop_task, call) };
    call_hand_over(call, json_pack("{ss ss}", "task_id", call->run_id, "sandbox_id", call->sandbox->id), &feed->sink);
}

int execution_open_task(struct call *call, struct error *err)
{
    if (tasks_check_room(call->sandbox, err) < 0)
        return -1;
    become_task(call);
    return 0;
}

void execution_launched(struct execution *self)
{
    if (in_background(self) && !call_is_in_background(self->call))
        become_task(self->call);
}

void execution_begin(struct execution *self)
{
    struct sandbox *sandbox = self->call->sandbox;
    if (!sandbox->tracker || self->mark)
        return;
    self->mark = file_tracker_begin(sandbox->tracker);
    self->disk_kills_before = jail_disk_kills(sandbox->jail);
}

bool execution_reaches_agent(const struct execution *self)
{
    return !self->call->frontend && !call_is_abandoned(self->call);
}

static void send_reply(void *arg)
{
    auto_free struct execution *self = arg;
    call_reply(self->call, notices_put(&self->notices, self->reply));
    notices_free(&self->notices);
}

static void name_files(json_t *reply, const char *key, const char *count_key, const struct strings *paths)
{
    json_t *named = json_array();
    for (size_t i = 0; i < paths->count && i < MAX_NAMED_FILES; i++)
        json_array_append_new(named, file_name_spell(paths->items[i]));
    json_object_set_new(reply, count_key, json_integer((json_int_t)(paths->count - json_array_size(named))));
    json_object_set_new(reply, key, named);
}

/* If git's rules could not be read, everything is named. */
static void on_files_sifted(void *arg, const struct error *err)
{
    (void)err;
    struct execution *self = arg;
    name_files(self->reply, "files", "more_files", &self->changes.changed);
    name_files(self->reply, "deleted_files", "more_deleted_files", &self->changes.deleted);
    json_object_set_new(self->reply, "files_incomplete", json_boolean(self->changes.is_incomplete));
    file_changes_free(&self->changes);
    if (!execution_reaches_agent(self) || !ports_look(self->call->sandbox, &self->notices, send_reply, self))
        send_reply(self);
}

static void on_files_known(void *arg, struct file_changes *changes)
{
    struct execution *self = arg;
    struct sandbox *sandbox = self->call->sandbox;
    self->changes = *changes;
    *changes = (struct file_changes){ 0 };
    if (!json_get_bool(self->call->args, "hide_ignored") || !sandbox->tracker ||
        self->changes.changed.count + self->changes.deleted.count == 0) {
        on_files_sifted(self, NULL);
        return;
    }
    struct file_root root = sandbox_file_root(sandbox);
    files_drop_ignored(&root, &self->changes.changed, &self->changes.deleted, on_files_sifted, self);
}

static void add_sandbox_notices(const struct execution *self, struct notices *notices)
{
    struct sandbox *sandbox = self->call->sandbox;

    if (execution_reaches_agent(self))
        sandbox_take_notices(sandbox, notices);
    if (self->mark && sandbox->jail && jail_disk_kills(sandbox->jail) > self->disk_kills_before)
        notices_add(notices, NOTICE_DISK_LIMIT_EXCEEDED,
                    "The workspace grew past its limit of %" PRId64
                    " MB, so the sandbox's processes were killed. Delete some files.",
                    sandbox->record.limits.disk_mb);
    egress_explain_failure(sandbox_network(sandbox), self->reply, notices);
}

void execution_reply(struct execution *self, json_t *reply, const struct notices *own)
{
    self->reply = reply;
    json_object_set_new(reply, "sandbox_id", json_string(self->call->sandbox->id));
    json_object_set_new(reply, "run_id", json_string(self->call->run_id));
    add_sandbox_notices(self, &self->notices);
    notices_extend(&self->notices, own);
    self->call->hooks = NULL;
    if (self->mark)
        file_mark_end(take_ptr(&self->mark), on_files_known, self);
    else
        on_files_sifted(self, NULL);
}

void execution_fail(struct execution *self, const struct error *err)
{
    file_mark_drop(&self->mark);
    call_fail(self->call, err);
    free(self);
}
