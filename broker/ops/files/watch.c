#include "broker/ops/files/watch.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/ops/files/request.h"
#include "sandbox/changes/folder_watch.h"

#define MAX_WATCHES_PER_SANDBOX 32
/* A folder cannot be made to wait, so this many changes may be sent to a reader that is behind. */
#define MAX_CHANGES_WHILE_PAUSED 20000

struct watching {
    struct call *call;
    struct sandbox_observer observer;
    struct folder_watch *watch;
    struct timer *deadline;
    json_int_t changes;
    size_t changes_while_paused;
};

static void finish(struct watching *self, const struct error *err)
{
    struct call *call = self->call;
    json_int_t changes = self->changes;
    list_remove(&self->observer.link);
    folder_watch_destroy(&self->watch);
    timer_destroy(&self->deadline);
    free(self);
    if (err)
        files_fail(call, err);
    else
        call_reply(call, json_pack("{sI}", "changes", changes));
}

static void on_ready(void *arg)
{
    struct watching *self = arg;
    call_emit(self->call, json_pack("{ss}", "type", "watching"));
}

static void on_changed(void *arg, const char *kind, const char *path)
{
    struct watching *self = arg;
    self->changes_while_paused = self->call->paused ? self->changes_while_paused + 1 : 0;
    if (self->changes_while_paused > MAX_CHANGES_WHILE_PAUSED) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "changes were lost: they came faster than they were read");
        finish(self, &err);
        return;
    }
    self->changes++;
    call_emit(self->call, json_pack("{ss ss so}", "type", "change", "kind", kind, "path", json_text(path)));
}

static void on_failed(void *arg, const struct error *err)
{
    finish(arg, err);
}

static void on_deadline(void *arg)
{
    finish(arg, NULL);
}

static void on_cancel(struct call *call)
{
    finish(call->state, NULL);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        finish(container_of(observer, struct watching, observer), &err);
}

void files_run_watch(struct call *call)
{
    static const struct folder_watch_events events = { .ready = on_ready, .changed = on_changed, .failed = on_failed };
    static const struct call_hooks hooks = { .cancel = on_cancel };
    if (!call_has_listener(call)) {
        call_refuse(call, ERR_INVALID, "a watch is a stream: send Accept: application/x-ndjson");
        return;
    }
    size_t count = 0;
    for (struct sandbox_observer *other = NULL;
         (other = sandbox_next_observer(call->sandbox, on_sandbox_changed, other));)
        count++;
    if (count == MAX_WATCHES_PER_SANDBOX) {
        call_refuse(call, ERR_CONFLICT, "a sandbox can have %d watches at a time", MAX_WATCHES_PER_SANDBOX);
        return;
    }
    struct watching *self = xnew(struct watching);
    struct file_root root = sandbox_file_root(call->sandbox);
    *self = (struct watching){
        .call = call,
        .observer.changed = on_sandbox_changed,
        .watch = folder_watch_new(call->broker->file_watcher, &root, files_path_of(call),
                                  json_get_bool(call->args, "recursive"), &events, self),
        .deadline = timer_new(root.loop, on_deadline, self),
    };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    double timeout_s = json_get_number(call->args, "timeout_s", 0);
    if (timeout_s > 0)
        timer_start(self->deadline, (uint64_t)(timeout_s * 1000));
}
