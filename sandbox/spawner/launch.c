#include "sandbox/spawner/launch.h"

#include "sandbox/limits/kernel_file.h"
#include "sandbox/spawner/identity.h"
#include "sandbox/spawner/root.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define INIT_PATH SANDBOX_LIBEXEC "/cellblock-init"

/* Set inside the jail's own user namespace. inotify use is also charged to the broker's user, who needs some. */
static const struct {
    const char *path;
    int value;
} user_quotas[] = {
    { "user/max_user_namespaces", 0 },
    { "user/max_inotify_instances", 16 },
    { "user/max_inotify_watches", 16384 },
};

/* What entering a jail takes. The template keeps no others. */
static const unsigned template_capabilities[] = { CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_SYS_PTRACE };

static int enter_cgroup(const struct order *order, struct error *err)
{
    auto_message_fds struct message_fds doors = { 0 };
    if (cgroup_open_doors(order_cgroup(order), &doors, err) < 0)
        return -1;
    return cgroup_enter(doors.items, doors.count, err);
}

/* Capabilities survive this, because the outer namespace has no root whose uid could be given up. */
static int take_slot(const struct order *order, struct error *err)
{
    uid_t id = SANDBOX_UID + order->plan.slot;
    if (order->site->host.separate_users && setgroups(0, NULL) < 0)
        return error_errno(err, "drop supplementary groups");
    /* Only a dumpable process may write its own id maps. Nothing untrusted is near yet. */
    if (setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0 || prctl(PR_SET_DUMPABLE, 1L, 0L, 0L, 0L) < 0)
        return error_errno(err, "take the sandbox's uid");
    return 0;
}

static int create_namespaces(struct error *err)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return step_failed(err, STEP_NAMESPACE, "create the mount, network, IPC and UTS namespaces");
    if (sethostname(SANDBOX_HOSTNAME, strlen(SANDBOX_HOSTNAME)) < 0 || setdomainname("", 0) < 0)
        return step_failed(err, STEP_NAMESPACE, "set the host name");
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return error_errno(err, "bring the loopback interface up");
    return 0;
}

/* The last namespace owns no other, so even its capabilities would give no say over mounts or the network. */
static int seal(const struct order *order, struct writable_proc proc, struct error *err)
{
    kernel_file_write(proc.settings, "net/ipv4/ip_unprivileged_port_start", "0");
    if (unshare(CLONE_NEWCGROUP) < 0)
        return step_failed(err, STEP_NAMESPACE, "create a cgroup namespace");
    if (identity_unshare(proc.top, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(user_quotas); i++)
        if (kernel_file_write(proc.settings, user_quotas[i].path, "%d", user_quotas[i].value) < 0)
            return error_errno(err, "set %s", user_quotas[i].path);
    if (unshare(CLONE_NEWUSER) == 0)
        return error_set(err, ERR_INTERNAL, "the sandbox could still create user namespaces");
    return confine(&order->plan.confinement, err);
}

static int keep_template_capabilities(struct error *err)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    for (size_t i = 0; i < COUNT_OF(template_capabilities); i++)
        sets[0].effective = sets[0].permitted = sets[0].inheritable |= 1U << template_capabilities[i];
    if (syscall(SYS_capset, &header, sets) < 0)
        return error_errno(err, "set the template's capabilities");
    for (size_t i = 0; i < COUNT_OF(template_capabilities); i++)
        if (prctl(PR_CAP_AMBIENT, (long)PR_CAP_AMBIENT_RAISE, (long)template_capabilities[i], 0L, 0L) < 0)
            return error_errno(err, "keep the template's capabilities");
    return 0;
}

/* Returns only on failure, with `*control` where the socket is by then. */
static int execute(const struct order *order, int *control, struct error *err)
{
    auto_fd int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    int output = order->plan.is_template ? order->output : null;
    int fds[] = { null, output, output, [CHANNEL_FD] = *control };
    if (null < 0 || confine_descriptors(fds, COUNT_OF(fds), COUNT_OF(fds)) < 0)
        return error_errno(err, "arrange descriptors");
    null = -1;
    *control = CHANNEL_FD;
    /* Last, since a change of credentials clears it. */
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0)
        return error_errno(err, "start a session");

    if (!order->plan.is_template) {
        execve(INIT_PATH, (char *[]){ "cellblock-init", NULL }, (char *[]){ NULL });
        return error_errno(err, "run " INIT_PATH);
    }
    char **argv = order->parcel.lists[BUILD_ARGV];
    environ = order->parcel.lists[BUILD_ENVP];
    if (chdir(SANDBOX_WORKSPACE) == 0)
        execvp(argv[0], argv);
    return error_errno(err, "run %s", argv[0]);
}

static int build(const struct order *order, const struct sources *sources, int built, struct error *err)
{
    if (take_slot(order, err) < 0 || create_namespaces(err) < 0)
        return -1;
    /* Its children cannot do so through a read-only /proc. Being the smallest, pid 1 still outlives them. */
    if (order->plan.confinement.forbid_exec)
        confine_volunteer_for_oom();
    struct writable_proc proc;
    if (root_enter(order, sources, &proc, err) < 0)
        return -1;
    if (write(built, "", 1) < 0)
        return error_errno(err, "report to the warden");
    return order->plan.is_template ? keep_template_capabilities(err) : seal(order, proc, err);
}

/* Being born in a v2 group avoids a move, which waits for an RCU grace period. */
static pid_t clone_into_cgroup(const struct order *order, uint64_t flags)
{
    auto_fd int folder = cgroup_open_folder(order_cgroup(order));
    struct clone_args arguments = { .flags = flags | CLONE_INTO_CGROUP,
                                    .exit_signal = SIGCHLD,
                                    .cgroup = (unsigned)folder };
    return folder < 0 ? -1 : (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

pid_t launch(const struct order *order, const struct sources *sources, int built, struct error *err)
{
    /* A process can enter only the pid namespaces beneath its own, so a template stays in the spawner's. */
    uint64_t flags = order->plan.is_template ? 0 : CLONE_NEWPID;
    pid_t pid = clone_into_cgroup(order, flags);
    bool in_cgroup = pid >= 0;
    if (!in_cgroup)
        pid = (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid != 0)
        return pid < 0 ? step_failed(err, STEP_NAMESPACE, "create a pid namespace") : pid;

    int control = order->control;
    if ((in_cgroup || enter_cgroup(order, err) == 0) && build(order, sources, built, err) == 0)
        execute(order, &control, err);
    message_send_failure(control, 0, err);
    _exit(EXIT_FAILURE);
}
