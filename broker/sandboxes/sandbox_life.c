/* sandbox_life.c: building a sandbox's sandbox, and ending it. */
#include "broker/sandboxes/sandbox_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/leftovers.h"
#include "broker/workspaces/workspaces.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/egress.h"
#include "sandbox/files/tracker.h"

static void on_gone(void *arg)
{
    struct sandbox *self = arg;
    workspace_release(&self->internals->workspace);
    self->internals->gone = true;
    sandbox_tell_observers(self);
    sandbox_unref(&self);
}

bool sandbox_is_gone(const struct sandbox *self)
{
    return self->internals->gone;
}

static void end_with(struct sandbox *self, const char *reason, const char *detail, const struct error *told)
{
    struct sandbox_private *inner = self->internals;
    if (self->state == SANDBOX_ENDED)
        return;
    sandbox_ref(self);
    self->state = SANDBOX_ENDED;
    inner->ended_us = clock_unix_us();
    inner->end_reason = reason;
    inner->end_error = *told;
    timer_destroy(&inner->clock);
    if (self->owner) {
        sandbox_record(self);
        metrics_count(self->broker->metrics, COUNTER_SANDBOXES_ENDED, reason);
        log_info("sandbox_ended", "sandbox_id", self->id, "reason", reason, "detail", detail);
    }
    inner->ended(inner->ended_arg, self);
    sandbox_tell_observers(self);

    sandbox_destroy_contexts(self, detail);
    jail_request_cancel(&inner->listening);
    egress_destroy(&inner->egress);
    file_tracker_destroy(&self->tracker);
    leftovers_close_all(self->leftovers);
    if (self->jail)
        jail_destroy_then(&self->jail, on_gone, self);
    else
        on_gone(self);
}

void sandbox_end(struct sandbox *self, const char *reason, const char *detail)
{
    struct error told;
    error_set_code(&told, ERR_GONE, "sandbox_ended", "sandbox %s has ended: %s", self->id, detail);
    end_with(self, reason, detail, &told);
}

/* Calls that wait for the sandbox get the cause itself, not a 410. */
static void fail(struct sandbox *self, const struct error *cause)
{
    if (cause->kind == ERR_INTERNAL)
        log_error("sandbox_failed", "sandbox_id", self->id, "cause", cause->message);
    end_with(self, "failed", cause->message, cause);
}

static void become_ready_if_whole(struct sandbox *self)
{
    if (!self->tracker || self->internals->listening)
        return;
    self->state = SANDBOX_RUNNING;
    if (self->owner)
        sandbox_record(self);
    sandbox_tell_observers(self);
}

static void on_ready(void *arg)
{
    struct sandbox *self = arg;
    struct jail_enforcement levels = jail_enforcement(self->jail);
    self->internals->enforced =
        json_pack("{ss ss ss ss}", "memory_mb", enforcement_name(levels.memory), "cpus", enforcement_name(levels.cpus),
                  "processes", enforcement_name(levels.processes), "disk_mb", enforcement_name(levels.disk));
    struct file_root root = sandbox_file_root(self);
    self->tracker = file_tracker_new(self->broker->file_watcher, &root);
    become_ready_if_whole(self);
}

static void on_ended(void *arg, enum jail_end cause, const struct error *err)
{
    static const char *const reasons[] = {
        [JAIL_END_MEMORY] = "out_of_memory",
        [JAIL_END_DISK] = "out_of_disk",
        [JAIL_END_DIED] = "died",
    };
    if (cause == JAIL_END_FAILED)
        fail(arg, err);
    else
        sandbox_end(arg, reasons[cause], err->message);
}

static void on_connection_refused(void *arg, const char *notice)
{
    sandbox_add_notice(arg, NOTICE_CONNECTION_REFUSED, notice);
}

static void on_listening(void *arg, int fd, const struct error *err)
{
    struct sandbox *self = arg;
    self->internals->listening = NULL;
    if (fd < 0) {
        fail(self, err);
        return;
    }
    self->internals->egress =
        egress_new(self->broker->loop, fd, self->internals->network, self->id, on_connection_refused, self);
    become_ready_if_whole(self);
}

static int build_sandbox(struct sandbox *self, struct error *err)
{
    static const struct jail_events events = { .ready = on_ready, .ended = on_ended };
    struct sandbox_private *inner = self->internals;
    struct jail_spec spec;
    profile_jail_spec(self->profile, &self->limits, &spec);
    if (inner->workspace) {
        int64_t quota_mb = inner->workspace->quota_bytes >> 20;
        if (quota_mb < spec.limits.disk_mb)
            spec.limits.disk_mb = self->limits.disk_mb = quota_mb > 0 ? quota_mb : 1;
        spec.workspace_folder = inner->workspace->folder;
    }
    self->jail = jail_new(self->broker->spawner, &spec, &events, self, err);
    if (!self->jail)
        return -1;
    if (!inner->network)
        return 0;
    inner->listening = jail_listen(self->jail, EGRESS_PORT, on_listening, self, err);
    return inner->listening ? 0 : -1;
}

static void on_workspace(void *arg, struct workspace *workspace, const struct error *refusal)
{
    struct sandbox *self = arg;
    struct error err;
    if (self->state == SANDBOX_ENDED) {
        workspace_release(&workspace);
    } else if (!workspace) {
        fail(self, refusal);
    } else {
        self->internals->workspace = workspace;
        if (build_sandbox(self, &err) < 0)
            fail(self, &err);
    }
    sandbox_unref(&self);
}

int sandbox_start(struct sandbox *self, const char *workspace_name, struct error *err)
{
    if (workspace_name) {
        self->internals->workspace_name = xstrdup(workspace_name);
        workspaces_acquire(self->broker->workspaces, self->owner, workspace_name, on_workspace, sandbox_ref(self));
        return 0;
    }
    if (build_sandbox(self, err) == 0)
        return 0;
    jail_destroy(&self->jail);
    return -1;
}
