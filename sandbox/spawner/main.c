/* cellblock-spawner: builds jails for one broker. It runs as three processes. The keeper claims ids, cgroups and a
 * folder, and gives them back at the end, or the sweeper does for it. Its other child is pid 1 of a namespace that
 * holds every jail: it forks a warden for each, and exits when the broker's socket closes, which kills them all. */
#include "sandbox/spawner/cgroup_tree.h"
#include "sandbox/spawner/claim.h"
#include "sandbox/spawner/identity.h"
#include "sandbox/spawner/mounts.h"
#include "sandbox/spawner/own_files.h"
#include "sandbox/spawner/sweeper.h"
#include "sandbox/spawner/warden.h"
#include "sandbox/storage/walk.h"

#include <fcntl.h>
#include <linux/keyctl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int start_warden(struct site *site, struct message_fds *fds, struct error *err)
{
    if (stage_refresh(&site->stage, site->run_folder, err) < 0)
        return -1;
    /* Copied here, since a later refresh may unmount the stage while the warden is still at work. */
    auto_fd int etc = mount_copy(site->stage.fd, "etc", MOUNT_READ_ONLY);
    auto_fd int dev = mount_copy(site->stage.fd, "dev", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    if (etc < 0 || dev < 0)
        return error_errno(err, "copy /etc and /dev");
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? error_errno(err, "fork a warden") : 0;

    close(CHANNEL_FD);
    struct order order = {
        .site = site,
        .control = fds->items[BUILD_CONTROL],
        .warden = fds->items[BUILD_WARDEN],
        .output = message_fds_take(fds, BUILD_OUTPUT),
        .etc = etc,
        .dev = dev,
    };
    if (parcel_read(fds->items[BUILD_PLAN], &order.plan, sizeof order.plan, &order.parcel, err) < 0) {
        message_send_failure(order.control, 0, err);
        _exit(EXIT_FAILURE);
    }
    close(fds->items[BUILD_PLAN]);
    warden_run(&order);
}

static int set_up_namespaces(struct site *site, struct error *err)
{
    /* The host's later mounts still arrive, and none of ours leaves. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return step_failed(err, STEP_NAMESPACE, "create a mount namespace");
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return step_failed(err, STEP_MOUNT_PROC, "mount /proc");
    struct id_map slots = { SANDBOX_UID, SANDBOX_UID, site->host.uid, site->host.gid, SLOT_COUNT };
    if (site->host.separate_users && (site->outer_namespace = identity_new_namespace(&slots, err)) < 0)
        return -1;
    return own_files_copy(site, err) < 0 ? -1 : stage_refresh(&site->stage, site->run_folder, err);
}

static int announce(const struct site *site, struct error *err)
{
    auto_fd int parcel = parcel_write(&site->host, sizeof site->host, NULL, err);
    if (parcel < 0)
        return -1;
    message_send(CHANNEL_FD, &(struct message){ .type = MESSAGE_READY }, &(struct message_fds){ { parcel }, 1 });
    return 0;
}

static int serve(struct site *site, struct error *err)
{
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
    if (set_up_namespaces(site, err) < 0 || announce(site, err) < 0)
        return -1;
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        struct message request;
        auto_message_fds struct message_fds fds = { 0 };
        if (message_receive(CHANNEL_FD, &request, &fds) <= 0)
            return 0;
        if (fds.count > BUILD_WARDEN && start_warden(site, &fds, err) < 0)
            message_send_failure(fds.items[BUILD_CONTROL], 0, err);
    }
}

static int read_plan(struct spawner_plan *plan, struct error *err)
{
    struct message message;
    auto_message_fds struct message_fds fds = { 0 };
    auto_parcel struct parcel parcel = { 0 };
    if (message_receive(CHANNEL_FD, &message, &fds) <= 0) {
        fputs("cellblock-spawner is started by cellblock\n", stderr);
        exit(EXIT_FAILURE);
    }
    if (message.type == MESSAGE_FAILED)
        return message_failure(&message, err);
    return parcel_read(fds.count ? fds.items[0] : -1, plan, sizeof *plan, &parcel, err);
}

static int claim_run_folder(struct site *site, struct error *err)
{
    /* /var/tmp comes first because it is on a disk, where a large workspace belongs. */
    bool chosen = site->plan.temp_folder[0] != '\0';
    const char *parent = chosen ? site->plan.temp_folder : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    if (claim_folder(parent, walk_remove, site->run_folder, sizeof site->run_folder) < 0)
        return error_errno(err, "create a folder in %s (the setting confinement.temp_folder)", parent);
    return 0;
}

static int claim_resources(struct site *site, struct error *err)
{
    if (read_plan(&site->plan, err) < 0 || identity_choose(&site->plan, &site->host, err) < 0)
        return -1;
    cgroup_tree_create(&site->plan, &site->host);
    /* Leaves the broker's keys behind. Jails cannot call keyctl, so they can share the new keyring. */
    syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL);
    auto_fd int proc = open("/proc", O_PATH | O_CLOEXEC);
    if (!site->host.separate_users && identity_unshare(proc, err) < 0)
        return -1;
    return claim_run_folder(site, err);
}

static int keep(struct site *site, struct error *err)
{
    if (unshare(CLONE_NEWPID) < 0)
        return step_failed(err, STEP_NAMESPACE, "create a pid namespace");
    /* A pid 1 cannot be waited for while its namespace holds a frozen process, but its descriptors close before. */
    int life[2];
    if (pipe2(life, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    pid_t spawner = fork();
    if (spawner < 0)
        return error_errno(err, "fork");
    if (spawner == 0) {
        if (serve(site, err) < 0)
            message_send_failure(CHANNEL_FD, 0, err);
        _exit(EXIT_SUCCESS);
    }
    close(CHANNEL_FD);
    /* A service manager signals every process of the unit, and the broker decides when we end. */
    signal(SIGTERM, SIG_IGN);
    close(life[1]);
    char nothing;
    if (TEMP_FAILURE_RETRY(read(life[0], &nothing, 1)) == 0)
        cgroup_tree_thaw(&site->host.cgroups);
    waitpid(spawner, NULL, 0);
    return 0;
}

/* glibc's posix_spawn leaves its two private signals ignored, which every program in a jail would inherit. Its
 * sigaction refuses to touch them. */
static void reset_signals(void)
{
    static const uint64_t default_action[4];
    for (int number = 1; number < SIGRTMIN; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
}

/* The program's other use: see client/view.h. The mount outlives the namespace that it was copied in. */
static int send_view(const char *folder)
{
    bool unshared = unshare(CLONE_NEWNS) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0;
    auto_fd int view = unshared ? mount_copy(AT_FDCWD, folder, MOUNT_READ_ONLY) : -1;
    if (view < 0) {
        struct error err;
        error_errno(&err, "make a read-only view of %s", folder);
        message_send_failure(CHANNEL_FD, 0, &err);
        return EXIT_FAILURE;
    }
    message_send(CHANNEL_FD, &(struct message){ .type = MESSAGE_READY }, &(struct message_fds){ { view }, 1 });
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "view") == 0)
        return send_view(argv[2]);
    static struct site site = { .stage.fd = -1, .outer_namespace = -1 };
    struct error err;
    reset_signals();
    umask(022);
    syscall(SYS_close_range, CHANNEL_FD + 1, ~0U, 0);
    int result = chdir("/") < 0 ? error_errno(&err, "enter /") : claim_resources(&site, &err);
    pid_t sweeper = result < 0 ? -1 : sweeper_start(&site, &err);
    if (sweeper < 0 || keep(&site, &err) < 0)
        message_send_failure(CHANNEL_FD, 0, &err);
    sweeper_finish(&site, sweeper);
    return sweeper < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
