#include "sandbox/spawner/sweeper.h"

#include "sandbox/spawner/cgroup_tree.h"
#include "sandbox/storage/walk.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Without "cellblock" in it, so that killing every process of that name spares this one. */
#define NAME "jail-sweeper"

static void sweep(const struct site *site)
{
    cgroup_tree_remove(&site->host.cgroups);
    if (site->run_folder[0])
        walk_remove(AT_FDCWD, site->run_folder);
}

pid_t sweeper_start(const struct site *site, struct error *err)
{
    auto_fd int keeper = (int)syscall(SYS_pidfd_open, getpid(), 0);
    pid_t pid = keeper < 0 ? -1 : fork();
    if (pid != 0)
        return pid < 0 ? error_errno(err, "start the sweeper") : pid;
    close(CHANNEL_FD);
    signal(SIGTERM, SIG_IGN);
    prctl(PR_SET_NAME, NAME, 0L, 0L, 0L);
    size_t room = strlen(program_invocation_name);
    snprintf(memset(program_invocation_name, 0, room), room + 1, NAME);
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ keeper, POLLIN, 0 }, 1, -1)) > 0)
        sweep(site);
    _exit(EXIT_SUCCESS);
}

void sweeper_finish(const struct site *site, pid_t sweeper)
{
    sweep(site);
    if (sweeper > 0 && kill(sweeper, SIGKILL) == 0)
        waitpid(sweeper, NULL, 0);
}
