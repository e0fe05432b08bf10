#include "sandbox/client/jail.h"

#include "base/memory.h"
#include "sandbox/client/conversation.h"
#include "sandbox/client/lease.h"
#include "sandbox/client/remedy.h"
#include "sandbox/limits/census.h"
#include "sandbox/storage/disk_use.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define MOST_MB (INT64_C(1) << 30)
/* Without a cgroup, RLIMIT_DATA refuses absurd allocations at once. It counts address space that is reserved and never
 * touched, such as thread stacks, so it must lie well above the limit that is watched. */
#define DATA_HEADROOM_MB 2048

enum jail_state { JAIL_BUILDING, JAIL_READY, JAIL_ENDED, JAIL_DESTROYED };

struct jail {
    struct spawner *spawner;
    enum jail_state state;
    int holds; /* The caller's, and one for each callback in progress. */
    struct jail_events events;
    void *arg;
    struct lease *lease;
    struct conversations conversations;
    int root, pidfd;
    struct cgroup cgroup;
    uid_t host_uid;
    gid_t host_gid;
    struct confinement confinement;
    bool workspace_on_disk;
    bool frozen;
    struct jail_usage usage;
    uint64_t oom_kills;
};

static void release(struct jail *self)
{
    if (--self->holds == 0)
        free(self);
}

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static bool has(const struct jail *self, enum cgroup_role role)
{
    return cgroup_tree_has(self->cgroup.tree, role);
}

struct jail_enforcement jail_enforcement(const struct jail *self)
{
    struct jail_enforcement enforcement = spawner_enforcement(self->spawner);
    if (self->workspace_on_disk)
        enforcement.disk = ENFORCED_WATCHED;
    return enforcement;
}

static void read_usage(struct jail *self)
{
    const struct lease_report *report = lease_report(self->lease);
    auto_fd int tmp = openat(self->root, "tmp", O_PATH | O_CLOEXEC);
    uint64_t scratch = disk_use_of_file_system(tmp);
    struct jail_usage now = {
        .cpu_us = cgroup_read(self->cgroup, COUNTER_CPU_US),
        .memory_bytes = cgroup_read(self->cgroup, COUNTER_MEMORY),
        .memory_peak_bytes = larger(cgroup_read(self->cgroup, COUNTER_MEMORY_PEAK), report->memory_peak_bytes),
        .cache_bytes = cgroup_read(self->cgroup, COUNTER_CACHE),
        .disk_bytes = self->workspace_on_disk ? report->disk_bytes : scratch,
    };
    if (!has(self, CGROUP_MEMORY) || !has(self, CGROUP_CPU_TIME)) {
        auto_fd int proc = openat(self->root, "proc", O_PATH | O_CLOEXEC);
        struct census census = census_take(proc, false);
        now.cpu_us = larger(now.cpu_us, census.cpu_us);
        if (!has(self, CGROUP_MEMORY)) {
            now.cache_bytes = scratch;
            now.memory_bytes = census.memory_bytes + scratch;
        }
    }
    /* These two never fall, whatever has died since. */
    now.cpu_us = larger(now.cpu_us, self->usage.cpu_us);
    now.memory_peak_bytes = larger(larger(now.memory_peak_bytes, now.memory_bytes), self->usage.memory_peak_bytes);
    self->usage = now;
}

/* Figures are asked for around calls, which is when the watched limits need a look. */
static void wake_patrol(struct jail *self)
{
    if (self->workspace_on_disk || !has(self, CGROUP_MEMORY))
        lease_tell(self->lease, MESSAGE_LOOK, 0);
}

struct jail_usage jail_usage(struct jail *self)
{
    if (self->state == JAIL_READY) {
        read_usage(self);
        wake_patrol(self);
    }
    return self->usage;
}

uint64_t jail_cpu_us(struct jail *self)
{
    if (self->state != JAIL_READY || !has(self, CGROUP_CPU_TIME))
        return jail_usage(self).cpu_us;
    wake_patrol(self);
    return self->usage.cpu_us = larger(self->usage.cpu_us, cgroup_read(self->cgroup, COUNTER_CPU_US));
}

uint64_t jail_memory_peak_bytes(struct jail *self)
{
    /* cgroup v2 has kept a peak only since Linux 5.19. */
    uint64_t peak = self->state == JAIL_READY ? cgroup_read(self->cgroup, COUNTER_MEMORY_PEAK) : 0;
    return peak > 0 ? peak : jail_usage(self).memory_peak_bytes;
}

uint64_t jail_oom_kills(struct jail *self)
{
    if (self->state == JAIL_READY)
        self->oom_kills =
            larger(self->oom_kills, has(self, CGROUP_MEMORY) ? cgroup_read(self->cgroup, COUNTER_OOM_KILLS)
                                                             : lease_report(self->lease)->memory_kills);
    return self->oom_kills;
}

uint64_t jail_disk_kills(const struct jail *self)
{
    return self->workspace_on_disk ? lease_report(self->lease)->disk_kills : 0;
}

static int check_ready(const struct jail *self, struct error *err)
{
    if (self->state == JAIL_BUILDING)
        return error_set(err, ERR_CONFLICT, "the sandbox is still starting");
    return jail_check_alive(self, err);
}

int jail_set_memory_limit(struct jail *self, int64_t memory_mb, struct error *err)
{
    if (check_ready(self, err) < 0)
        return -1;
    if (has(self, CGROUP_MEMORY))
        return cgroup_limit_memory(self->cgroup, memory_mb * MIB, err);
    lease_tell(self->lease, MESSAGE_MEMORY_LIMIT, memory_mb);
    return 0;
}

int jail_freeze(struct jail *self, bool frozen, struct error *err)
{
    if (check_ready(self, err) < 0)
        return -1;
    if (frozen == self->frozen)
        return 0;
    if (!has(self, CGROUP_FREEZER))
        lease_tell(self->lease, MESSAGE_FREEZE, frozen);
    else if (cgroup_freeze(self->cgroup, frozen) < 0)
        return error_errno(err, "%s the sandbox", frozen ? "freeze" : "thaw");
    self->frozen = frozen;
    return 0;
}

/* A frozen v1 process cannot die, and the warden that would thaw it may be dead itself. */
static void let_go(struct jail *self)
{
    if (self->frozen)
        cgroup_freeze(self->cgroup, false);
    self->frozen = false;
    channel_destroy(&self->conversations.channel);
    fd_close(&self->pidfd);
}

static void end(struct jail *self, enum jail_end cause, const struct error *err)
{
    if (self->state == JAIL_READY) {
        read_usage(self);
        jail_oom_kills(self);
    }
    self->state = JAIL_ENDED;
    let_go(self);
    lease_hang_up(self->lease);
    if (self->events.ended)
        self->events.ended(self->arg, cause, err);
    struct error gone;
    error_set(&gone, ERR_GONE, "%s", err->message);
    conversations_abandon(&self->conversations, &gone);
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
    conversations_report_ready(&self->conversations);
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
        conversations_answer(&self->conversations, message, fds);
    }
}

/* The end of this channel is no news by itself: the warden says why. */
static bool serve_one(struct jail *self)
{
    struct message message;
    auto_message_fds struct message_fds fds = { 0 };
    if (channel_receive(self->conversations.channel, &message, &fds) != CHANNEL_MESSAGE)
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
                              spawner_cgroup_advice(spawner));
    return 0;
}

static void make_plan(const struct spawner *spawner, const struct jail_spec *spec, struct build_plan *plan)
{
    const struct jail_limits *limits = &spec->limits;
    const struct cgroup_tree *cgroups = &spawner_host(spawner)->cgroups;
    plan->limits = *limits;
    plan->builds_environment = spec->builds_environment;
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
    list_init(&self->conversations.open);
    auto_fd int peer = -1;
    if (!(self->conversations.channel = channel_new(spawner_loop(spawner), on_control, self, &peer, err)))
        return NULL;
    struct lease_order order = { .mounts = spec->mounts, .mount_count = spec->mount_count, .control = peer };
    make_plan(spawner, spec, &order.plan);
    if (!(self->lease = lease_new(spawner_leases(spawner), &order, on_lease_ended, self, err))) {
        channel_destroy(&self->conversations.channel);
        return NULL;
    }
    const struct host *host = spawner_host(spawner);
    self->cgroup = (struct cgroup){ &host->cgroups, order.plan.serial };
    self->host_uid = host->uid + order.plan.slot;
    self->host_gid = host->gid + order.plan.slot;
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
    conversations_abandon(&jail->conversations, NULL);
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
    if (spawner_separates_users(self->spawner) && fchown(fds[0], self->host_uid, self->host_gid) < 0) {
        fd_close(&fds[0]);
        fd_close(&fds[1]);
        return error_errno(err, "give a pipe to the sandbox's user");
    }
    return 0;
}

struct conversations *jail_conversations(struct jail *self)
{
    return &self->conversations;
}

bool jail_forbids_exec(const struct jail *self)
{
    return self->confinement.forbid_exec;
}

int jail_invite(const struct jail *self, struct message *request, struct message_fds *fds, struct error *err)
{
    const struct confinement *rules = &self->confinement;
    *request = (struct message){
        .type = MESSAGE_JOIN,
        .values = { rules->processes, rules->data_bytes, rules->file_bytes, rules->forbid_exec },
    };
    return channel_fds_add_copy(fds, self->pidfd, err) < 0 ? -1 : cgroup_open_doors(self->cgroup, fds, err);
}
