/* box_life.c: building a box's sandbox, and ending it. */
#include "broker/core/box_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/core/leftovers.h"
#include "broker/core/metrics.h"
#include "broker/core/workspaces.h"
#include "sandbox/egress/egress.h"
#include "sandbox/files/tracker.h"
#include "sandbox/sandbox.h"

static void on_gone(void *arg)
{
    struct box *self = arg;
    workspace_release(&self->internals->workspace);
    self->internals->gone = true;
    box_tell_observers(self);
    box_unref(&self);
}

bool box_is_gone(const struct box *self)
{
    return self->internals->gone;
}

static void end_with(struct box *self, const char *reason, const char *detail, const struct error *told)
{
    struct box_private *inner = self->internals;
    if (self->state == BOX_ENDED)
        return;
    box_ref(self);
    self->state = BOX_ENDED;
    inner->ended_us = clock_unix_us();
    inner->end_reason = reason;
    inner->end_error = *told;
    timer_destroy(&inner->clock);
    if (self->owner) {
        box_record(self);
        metrics_count(self->broker->metrics, COUNTER_SANDBOXES_ENDED, reason);
        log_info("sandbox_ended", "sandbox_id", self->id, "reason", reason, "detail", detail);
    }
    inner->ended(inner->ended_arg, self);
    box_tell_observers(self);

    box_destroy_contexts(self, detail);
    sandbox_request_cancel(&inner->listening);
    egress_destroy(&inner->egress);
    file_tracker_destroy(&self->tracker);
    leftovers_close_all(self->leftovers);
    if (self->sandbox)
        sandbox_destroy_then(&self->sandbox, on_gone, self);
    else
        on_gone(self);
}

void box_end(struct box *self, const char *reason, const char *detail)
{
    struct error told;
    error_set_code(&told, ERR_GONE, "sandbox_ended", "sandbox %s has ended: %s", self->id, detail);
    end_with(self, reason, detail, &told);
}

/* Calls that wait for the sandbox get the cause itself, not a 410. */
static void fail(struct box *self, const struct error *cause)
{
    if (cause->kind == ERR_INTERNAL)
        log_error("sandbox_failed", "sandbox_id", self->id, "cause", cause->message);
    end_with(self, "failed", cause->message, cause);
}

static void become_ready_if_whole(struct box *self)
{
    if (!self->tracker || self->internals->listening)
        return;
    self->state = BOX_RUNNING;
    if (self->owner)
        box_record(self);
    box_tell_observers(self);
}

static void on_ready(void *arg)
{
    struct box *self = arg;
    struct sandbox_enforcement levels = sandbox_enforcement(self->sandbox);
    self->internals->enforced =
        json_pack("{ss ss ss ss}", "memory_mb", enforcement_name(levels.memory), "cpus", enforcement_name(levels.cpus),
                  "processes", enforcement_name(levels.processes), "disk_mb", enforcement_name(levels.disk));
    struct file_root root = box_file_root(self);
    self->tracker = file_tracker_new(self->broker->file_watcher, &root);
    become_ready_if_whole(self);
}

static void on_ended(void *arg, enum sandbox_end cause, const struct error *err)
{
    static const char *const reasons[] = {
        [SANDBOX_END_MEMORY] = "out_of_memory",
        [SANDBOX_END_DISK] = "out_of_disk",
        [SANDBOX_END_DIED] = "died",
    };
    if (cause == SANDBOX_END_FAILED)
        fail(arg, err);
    else
        box_end(arg, reasons[cause], err->message);
}

static void on_connection_refused(void *arg, const char *notice)
{
    box_add_notice(arg, notice);
}

static void on_listening(void *arg, int fd, const struct error *err)
{
    struct box *self = arg;
    self->internals->listening = NULL;
    if (fd < 0) {
        fail(self, err);
        return;
    }
    self->internals->egress =
        egress_new(self->broker->loop, fd, self->internals->network, self->id, on_connection_refused, self);
    become_ready_if_whole(self);
}

static int build_sandbox(struct box *self, struct error *err)
{
    static const struct sandbox_events events = { .ready = on_ready, .ended = on_ended };
    struct box_private *inner = self->internals;
    struct sandbox_spec spec;
    profile_sandbox_spec(self->profile, &self->limits, &spec);
    if (inner->workspace) {
        int64_t quota_mb = inner->workspace->quota_bytes >> 20;
        if (quota_mb < spec.limits.disk_mb)
            spec.limits.disk_mb = self->limits.disk_mb = quota_mb > 0 ? quota_mb : 1;
        spec.workspace_folder = inner->workspace->folder;
    }
    self->sandbox = sandbox_new(self->broker->spawner, &spec, &events, self, err);
    if (!self->sandbox)
        return -1;
    if (!inner->network)
        return 0;
    inner->listening = sandbox_listen(self->sandbox, EGRESS_PORT, on_listening, self, err);
    return inner->listening ? 0 : -1;
}

static void on_workspace(void *arg, struct workspace *workspace, const struct error *refusal)
{
    struct box *self = arg;
    struct error err;
    if (self->state == BOX_ENDED) {
        workspace_release(&workspace);
    } else if (!workspace) {
        fail(self, refusal);
    } else {
        self->internals->workspace = workspace;
        if (build_sandbox(self, &err) < 0)
            fail(self, &err);
    }
    box_unref(&self);
}

int box_start(struct box *self, const char *workspace_name, struct error *err)
{
    if (workspace_name) {
        self->internals->workspace_name = xstrdup(workspace_name);
        workspaces_acquire(self->broker->workspaces, self->owner, workspace_name, on_workspace, box_ref(self));
        return 0;
    }
    if (build_sandbox(self, err) == 0)
        return 0;
    sandbox_destroy(&self->sandbox);
    return -1;
}
