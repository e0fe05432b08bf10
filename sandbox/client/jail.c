#include "base/memory.h"
#include "sandbox/client/jail_private.h"
#include "sandbox/client/remedy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define MOST_MB (INT64_C(1) << 30)
/* Without a cgroup, RLIMIT_DATA refuses absurd allocations at once. It counts address space that is reserved and never
 * touched, such as thread stacks, so it must lie well above the limit that is watched. */
#define DATA_HEADROOM_MB 2048

static void release(struct jail *self)
{
    if (--self->holds == 0)
        free(self);
}

static void abandon_errands(struct jail *self, const struct error *err)
{
    while (!list_empty(&self->errands)) {
        struct errand *errand = list_first(&self->errands, struct errand, link);
        errand_detach(errand);
        errand->type->abandoned(errand, err);
    }
}

/* A frozen v1 process cannot die, and the warden that would thaw it may be dead itself. */
static void let_go(struct jail *self)
{
    if (self->frozen)
        cgroup_freeze(self->cgroup, false);
    self->frozen = false;
    channel_destroy(&self->control);
    fd_close(&self->pidfd);
}

static void end(struct jail *self, enum jail_end cause, const struct error *err)
{
    jail_read_last_figures(self);
    self->state = JAIL_ENDED;
    let_go(self);
    lease_hang_up(self->lease);
    if (self->events.ended)
        self->events.ended(self->arg, cause, err);
    struct error gone;
    error_set(&gone, ERR_GONE, "%s", err->message);
    abandon_errands(self, &gone);
}

static void become_ready(struct jail *self, struct message_fds *fds)
{
    if (fds->count != 2) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "the broker has run out of file descriptors");
        end(self, JAIL_END_FAILED, &err);
        return;
    }
    self->state = JAIL_READY;
    self->root = message_fds_take(fds, 0);
    self->pidfd = message_fds_take(fds, 1);
    list_each (errand, &self->errands, struct errand, link)
        if (errand->type->jail_ready)
            errand->type->jail_ready(errand);
    if (self->events.ready)
        self->events.ready(self->arg);
}

static void dispatch(struct jail *self, const struct message *message, struct message_fds *fds)
{
    if (self->state == JAIL_BUILDING && message->type == MESSAGE_READY) {
        become_ready(self, fds);
    } else if (self->state == JAIL_BUILDING && message->type == MESSAGE_FAILED) {
        struct error err;
        message_failure(message, &err);
        remedy_append(&err);
        if (err.kind != ERR_INVALID)
            error_wrap(&err, "cannot build the sandbox");
        end(self, JAIL_END_FAILED, &err);
    } else {
        list_each (errand, &self->errands, struct errand, link) {
            if (errand->id == message->id) {
                errand->type->answered(errand, message, fds);
                return;
            }
        }
    }
}

/* The end of this channel is no news by itself: the warden says why. */
static bool serve_one(struct jail *self)
{
    struct message message;
    auto_message_fds struct message_fds fds = { 0 };
    if (channel_receive(self->control, &message, &fds) != CHANNEL_MESSAGE)
        return false;
    dispatch(self, &message, &fds);
    return true;
}

static void on_control(void *arg)
{
    struct jail *self = arg;
    self->holds++;
    serve_one(self);
    release(self);
}

static enum jail_end explain_end(struct jail *self, struct error *err)
{
    const struct lease_report *report = lease_report(self->lease);
    bool out_of_memory = report->status == SIGKILL && cgroup_read(self->cgroup, COUNTER_OOM_KILLS) > 0;
    if (report->over_disk_limit) {
        error_set(err, ERR_GONE, "the sandbox ended: its workspace kept growing past the disk limit");
        return JAIL_END_DISK;
    }
    if (self->state == JAIL_BUILDING) {
        error_set(err, out_of_memory ? ERR_INVALID : ERR_UNAVAILABLE, "cannot build the sandbox: %s",
                  out_of_memory ? "its memory limit is too low" : "the process that was building it died");
        return JAIL_END_FAILED;
    }
    error_set(err, ERR_GONE, "the sandbox ended: %s",
              out_of_memory        ? "it ran out of memory"
              : report->status < 0 ? "the spawner died"
                                   : "its pid 1 died");
    return out_of_memory ? JAIL_END_MEMORY : JAIL_END_DIED;
}

static void on_lease_ended(void *arg)
{
    struct jail *self = arg;
    self->holds++;
    while (serve_one(self))
        continue;
    if (self->state < JAIL_ENDED) {
        struct error err;
        enum jail_end cause = explain_end(self, &err);
        end(self, cause, &err);
    }
    release(self);
}

static int check_spec(const struct spawner *spawner, const struct jail_spec *spec, struct error *err)
{
    const struct jail_limits *limits = &spec->limits;
    if (limits->memory_mb < 1 || limits->memory_mb > MOST_MB || limits->disk_mb < 1 || limits->disk_mb > MOST_MB ||
        limits->processes < 1 || limits->processes > INT32_MAX || !(limits->cpus > 0))
        return error_set(err, ERR_INVALID, "a sandbox's limits must be positive, and its sizes at most 2^30 MiB");
    const char *folder = spec->workspace_folder;
    if (folder && (folder[0] != '/' || strlen(folder) >= PATH_MAX))
        return error_set(err, ERR_INVALID, "the workspace folder %s is not an absolute path", folder);
    struct jail_enforcement enforcement = spawner_enforcement(spawner);
    if (spec->require_hard && (enforcement.memory != ENFORCED_HARD || enforcement.cpus != ENFORCED_HARD))
        return error_set_code(err, ERR_UNSUPPORTED, "limits_not_enforced", "hard limits are required, but %s",
                              spawner->host.cgroup_advice);
    return 0;
}

static void make_plan(const struct spawner *spawner, const struct jail_spec *spec, struct build_plan *plan)
{
    const struct jail_limits *limits = &spec->limits;
    const struct cgroup_tree *cgroups = &spawner->host.cgroups;
    plan->limits = *limits;
    plan->workspace = spec->workspace_folder                ? WORKSPACE_GIVEN
                      : limits->disk_mb > limits->memory_mb ? WORKSPACE_TEMPORARY
                                                            : WORKSPACE_IN_MEMORY;
    if (spec->workspace_folder)
        snprintf(plan->workspace_folder, sizeof plan->workspace_folder, "%s", spec->workspace_folder);
    plan->confinement = (struct confinement){
        .processes = cgroup_tree_has(cgroups, CGROUP_PIDS) ? 0 : limits->processes + 1,
        .data_bytes = cgroup_tree_has(cgroups, CGROUP_MEMORY) ? 0 : (limits->memory_mb + DATA_HEADROOM_MB) * MIB,
        .file_bytes = plan->workspace == WORKSPACE_IN_MEMORY ? 0 : limits->disk_mb * MIB,
        .forbid_exec = spec->forbid_exec,
    };
}

struct jail *jail_new(struct spawner *spawner, const struct jail_spec *spec, const struct jail_events *events,
                      void *arg, struct error *err)
{
    if (check_spec(spawner, spec, err) < 0)
        return NULL;
    auto_free struct jail *self = xnew(struct jail);
    *self = (struct jail){ .spawner = spawner, .holds = 1, .events = *events, .arg = arg, .root = -1, .pidfd = -1 };
    list_init(&self->errands);
    auto_fd int peer = -1;
    if (!(self->control = channel_new(spawner->loop, on_control, self, &peer, err)))
        return NULL;
    struct lease_order order = { .mounts = spec->mounts, .mount_count = spec->mount_count, .control = peer };
    make_plan(spawner, spec, &order.plan);
    if (!(self->lease = lease_new(spawner, &order, on_lease_ended, self, err))) {
        channel_destroy(&self->control);
        return NULL;
    }
    self->cgroup = (struct cgroup){ &spawner->host.cgroups, order.plan.serial };
    self->host_uid = spawner->host.uid + order.plan.slot;
    self->host_gid = spawner->host.gid + order.plan.slot;
    self->confinement = order.plan.confinement;
    self->workspace_on_disk = order.plan.workspace != WORKSPACE_IN_MEMORY;
    return take_ptr(&self);
}

void jail_destroy_then(struct jail **self, event_fn *gone, void *arg)
{
    struct jail *jail = take_ptr(self);
    if (!jail)
        return;
    jail->state = JAIL_DESTROYED;
    /* While pid 1 lives, this is not the last hold on any mount, so the loop does not pay for freeing one. */
    fd_close(&jail->root);
    let_go(jail);
    abandon_errands(jail, NULL);
    lease_release(&jail->lease, gone, arg);
    release(jail);
}

void jail_destroy(struct jail **self)
{
    jail_destroy_then(self, NULL, NULL);
}

int jail_check_alive(const struct jail *self, struct error *err)
{
    return self->state < JAIL_ENDED ? 0 : error_set(err, ERR_GONE, "the sandbox has ended");
}

int jail_root_fd(const struct jail *self)
{
    return self->root;
}

uid_t jail_host_uid(const struct jail *self)
{
    return self->host_uid;
}

gid_t jail_host_gid(const struct jail *self)
{
    return self->host_gid;
}

int jail_pipe(const struct jail *self, int fds[2], struct error *err)
{
    if (pipe2(fds, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    if (self->spawner->host.separate_users && fchown(fds[0], self->host_uid, self->host_gid) < 0) {
        fd_close(&fds[0]);
        fd_close(&fds[1]);
        return error_errno(err, "give a pipe to the sandbox's user");
    }
    return 0;
}

void errand_attach(struct errand *self, struct jail *jail, const struct errand_type *type)
{
    *self = (struct errand){ .jail = jail, .id = ++jail->last_errand_id, .type = type };
    list_append(&jail->errands, &self->link);
}

void errand_detach(struct errand *self)
{
    list_remove(&self->link);
    self->jail = NULL;
}

void errand_send(const struct errand *self, struct message message, const struct message_fds *fds)
{
    message.id = self->id;
    if (self->jail && self->jail->control)
        channel_send(self->jail->control, &message, fds);
}
