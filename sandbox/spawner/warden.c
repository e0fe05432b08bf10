#include "sandbox/spawner/warden.h"

#include "base/memory.h"
#include "sandbox/limits/census.h"
#include "sandbox/limits/kernel_file.h"
#include "sandbox/spawner/launch.h"
#include "sandbox/spawner/patrol.h"
#include "sandbox/storage/walk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PIDS_ABOVE_TEMPLATE 1000

struct warden {
    struct order *order;
    char *temporary_folder;
    int workspace;
    pid_t child;
    int pidfd;
    struct patrol patrol;
};

static int open_workspace(struct warden *self, struct error *err)
{
    const struct build_plan *plan = &self->order->plan;
    const struct site *site = self->order->site;
    const char *path = plan->workspace_folder;
    if (plan->workspace == WORKSPACE_IN_MEMORY)
        return 0;
    if (plan->workspace == WORKSPACE_TEMPORARY) {
        path = self->temporary_folder = xasprintf("%s/%" PRIu64, site->run_folder, plan->serial);
        if (mkdir(path, 0755) < 0)
            return error_errno(err, "create the workspace %s", path);
    }
    self->workspace = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (self->workspace < 0 || fstat(self->workspace, &status) < 0)
        return error_errno(err, "open the workspace %s", path);
    /* An earlier jail may have locked itself out. */
    if ((status.st_mode & S_IRWXU) != S_IRWXU)
        fchmod(self->workspace, status.st_mode | S_IRWXU);
    if (site->host.separate_users &&
        walk_chown(self->workspace, site->host.uid + plan->slot, site->host.gid + plan->slot) < 0)
        return error_errno(err, "give %s to the sandbox's user", path);
    return 0;
}

/* Libraries such as OpenSSL notice a fork by a change of pid, and every jail counts its pids from 1. So a template
 * gets one that they hardly ever reach, on the hosts that let us choose. */
static void skip_to_high_pids(void)
{
    int64_t end = (int64_t)kernel_file_number(AT_FDCWD, "/proc/sys/kernel/pid_max", "");
    kernel_file_write(AT_FDCWD, "/proc/sys/kernel/ns_last_pid", "%" PRId64, end - PIDS_ABOVE_TEMPLATE);
}

static int start_child(struct warden *self, const struct sources *sources, struct error *err)
{
    const struct order *order = self->order;
    if (order->plan.is_template)
        skip_to_high_pids();
    if (order->site->outer_namespace >= 0 && setns(order->site->outer_namespace, CLONE_NEWUSER) < 0)
        return step_failed(err, STEP_NAMESPACE, "enter the outer user namespace");
    /* Templates have capabilities in this namespace, and we still have the broker's uid. */
    prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L);
    auto_message_fds struct message_fds built = { .items = { -1, -1 }, .count = 2 };
    if (pipe2(built.items, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    self->child = launch(order, sources, built.items[1], err);
    if (self->child < 0)
        return -1;
    fd_close(&built.items[1]);

    /* A child that ends before this has sent its own cause, or was killed, which its status will tell. */
    char byte;
    if (read(built.items[0], &byte, 1) == 0)
        return 0;
    auto_free char *root_path = xasprintf("/proc/%d/root", self->child);
    auto_fd int root = open(root_path, O_PATH | O_CLOEXEC);
    if (root < 0 || patrol_start(&self->patrol, order, root, self->workspace) < 0 ||
        (self->pidfd = (int)syscall(SYS_pidfd_open, self->child, 0)) < 0)
        return error_errno(err, "watch the sandbox");
    return 0;
}

static int prepare(struct warden *self, struct error *err)
{
    if (cgroup_create(order_cgroup(self->order), &self->order->plan.limits, err) < 0 || open_workspace(self, err) < 0)
        return -1;
    struct sources sources;
    int result = sources_open(&sources, self->order, self->workspace, err) < 0 ? -1 : start_child(self, &sources, err);
    sources_close(&sources);
    return result;
}

/* Returns false once the broker has hung up. */
static bool serve(const struct warden *self, struct patrol *patrol)
{
    struct message request;
    auto_message_fds struct message_fds fds = { 0 };
    if (message_receive(self->order->warden, &request, &fds) <= 0)
        return false;
    if (patrol && request.type == MESSAGE_LOOK)
        patrol_wake(patrol);
    if (request.type == MESSAGE_MEMORY_LIMIT)
        self->order->plan.limits.memory_mb = request.values[0];
    if (patrol && request.type == MESSAGE_FREEZE)
        census_signal(patrol->proc, 0, request.values[0] ? SIGSTOP : SIGCONT);
    return true;
}

/* Returns whether the disk limit ended it. */
static bool stand_guard(struct warden *self)
{
    struct patrol *patrol = &self->patrol;
    bool within_limit;
    while ((within_limit = patrol_look(patrol))) {
        struct pollfd events[] = { { self->pidfd, POLLIN, 0 }, { self->order->warden, POLLIN, 0 } };
        poll(events, COUNT_OF(events), patrol_timeout_ms(patrol));
        if (events[0].revents || (events[1].revents && !serve(self, patrol)))
            break;
    }
    patrol_stop(patrol);
    return !within_limit;
}

/* When a pid 1 has been waited for, its namespace is empty. */
static int end_child(const struct warden *self)
{
    int status = 0;
    if (self->child > 0) {
        kill(self->child, SIGKILL);
        cgroup_freeze(order_cgroup(self->order), false);
        waitpid(self->child, &status, 0);
    }
    return status;
}

void warden_run(struct order *order)
{
    prctl(PR_SET_NAME, "cellblock-ward", 0L, 0L, 0L);
    signal(SIGCHLD, SIG_DFL);
    struct warden self = { .order = order, .workspace = -1, .pidfd = -1 };
    struct error err;
    if (prepare(&self, &err) < 0)
        message_send_failure(order->control, 0, &err);
    fd_close(&order->control);
    fd_close(&order->output);
    fd_close(&order->etc);
    fd_close(&order->dev);

    bool over_disk_limit = self.pidfd >= 0 && stand_guard(&self);
    struct message ended = { .type = MESSAGE_ENDED, .values = { end_child(&self), over_disk_limit } };
    message_send(order->warden, &ended, NULL);
    /* The broker reads the cgroup's last figures before it hangs up. */
    while (serve(&self, NULL))
        continue;
    cgroup_remove(order_cgroup(order));
    if (self.temporary_folder)
        walk_remove(AT_FDCWD, self.temporary_folder);
    _exit(EXIT_SUCCESS);
}
