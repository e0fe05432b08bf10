#include "sandbox/join/join.h"

#include "sandbox/join/handover.h"
#include "sandbox/join/private_memory.h"
#include "sandbox/wire/plans.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define ALL_NAMESPACES                                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

/* The calls come one by one through a foreign function interface, so the request waits here between them. */
static struct {
    pid_t pid;                     /* 0 until it has announced itself. */
    struct sigaction child_action; /* The program's own, which its forks get back. */
    struct message request;
    struct message_fds fds;
} template;

static int announce(int fd)
{
    struct error err;
    if (make_memory_private(&err) < 0) {
        message_send_failure(fd, 0, &err);
        return -1;
    }
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_IGN }, &template.child_action);
    /* The credentials on a socket give the broker our pid as it sees it. */
    auto_message_fds struct message_fds pair = { .items = { -1, -1 }, .count = 2 };
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.items) < 0)
        return -1;
    template.pid = getpid();
    return message_send(fd, &(struct message){ .type = MESSAGE_READY }, &pair);
}

int cellblock_next_request(int fd)
{
    cellblock_release();
    if (template.pid == 0 && announce(fd) < 0)
        return -1;
    while (message_receive(fd, &template.request, &template.fds) > 0) {
        if (template.request.type == MESSAGE_JOIN && template.fds.count >= JOIN_FIRST_CGROUP)
            return 0;
        cellblock_release();
    }
    return -1;
}

void cellblock_release(void)
{
    message_fds_close(&template.fds);
}

/* The caller can enter any jail, so no process inside may see it until it has lost that power. It stays outside
 * the pid namespace, which only its children enter. */
static int enter(int *status, struct error *err)
{
    const int *fds = template.fds.items;
    const int64_t *values = template.request.values;
    struct confinement confinement = { values[0], values[1], values[2], values[3] != 0 };

    if (cgroup_enter(fds + JOIN_FIRST_CGROUP, template.fds.count - JOIN_FIRST_CGROUP, err) < 0)
        return -1;
    confine_volunteer_for_oom();
    if (setsid() < 0 || prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0 || setns(fds[JOIN_PIDFD], ALL_NAMESPACES) < 0)
        return error_errno(err, "enter the sandbox's namespaces");
    if (confine_descriptors(fds, JOIN_STATUS + 1, JOIN_STATUS) < 0)
        return error_errno(err, "arrange descriptors");
    *status = JOIN_STATUS;
    /* A change of ids resets the dumpable flag to the host's default. */
    if (setresgid(SANDBOX_UID, SANDBOX_UID, SANDBOX_UID) < 0 || setresuid(SANDBOX_UID, SANDBOX_UID, SANDBOX_UID) < 0 ||
        prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0)
        return error_errno(err, "become the sandbox's user");
    if (chdir(SANDBOX_WORKSPACE) < 0)
        return error_errno(err, "enter " SANDBOX_WORKSPACE);
    if (confine_open_files() < 0)
        return error_errno(err, "limit open files");
    if (confine(&confinement, err) < 0)
        return -1;
    return confinement.forbid_exec && confine_forbid_exec() < 0 ? error_errno(err, "forbid starting programs") : 0;
}

/* The first fork enters the pid namespace, and the second makes the process a child of its pid 1. It must not end up
 * with the template's own number, since libraries such as OpenSSL notice a fork by a change of pid. */
static int settle(struct error *err)
{
    if (handover_to_grandchild() < 0 || (getpid() == template.pid && handover_to_grandchild() < 0)) {
        if (errno == EAGAIN)
            return error_set_code(err, ERR_CONFLICT, "process_limit", "the sandbox is at its limit of processes");
        return error_errno(err, "fork into the sandbox");
    }
    sigaction(SIGCHLD, &template.child_action, NULL);
    return setsid() < 0 ? error_errno(err, "start a session") : 0;
}

int cellblock_join(void)
{
    if (template.fds.count < JOIN_FIRST_CGROUP)
        _exit(EXIT_FAILURE);
    struct error err;
    int status = template.fds.items[JOIN_STATUS];
    if (enter(&status, &err) < 0 || settle(&err) < 0) {
        message_send_failure(status, 0, &err);
        _exit(EXIT_FAILURE);
    }
    template.fds.count = 0;
    if (message_send(status, &(struct message){ .type = MESSAGE_STARTED, .values = { getpid() } }, NULL) < 0)
        _exit(EXIT_FAILURE);
    close(status);
    /* Last, so that code which is already inside cannot speak to the broker through this process. */
    if (prctl(PR_SET_DUMPABLE, 1L, 0L, 0L, 0L) < 0)
        _exit(EXIT_FAILURE);
    return 0;
}

int cellblock_forbid_exec(void)
{
    return confine_forbid_exec();
}

int cellblock_lock_if_required(void)
{
    return access(FORBID_EXEC_MARKER, F_OK) < 0 && errno == ENOENT ? 0 : confine_forbid_exec();
}
