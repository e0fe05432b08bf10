#include "sandbox/spawner/systemd_scope.h"

#include "base/memory.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

bool systemd_scope_request(void)
{
    bool root = geteuid() == 0;
    /* Worked out from the uid, since MCP clients strip XDG_RUNTIME_DIR from their servers' environment. */
    auto_free char *runtime = xasprintf("XDG_RUNTIME_DIR=/run/user/%u", geteuid());
    auto_free char *pid = xasprintf("%d", getpid());
    auto_free char *unit = xasprintf("cellblock-%s.scope", pid);
    /* clang-format off */
    char *const argv[] = {
        "busctl", root ? "--system" : "--user", "--quiet", "--timeout=3", "call",
        "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
        "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail",
        "4",
        "Description", "s", "cellblock sandboxes",
        "PIDs", "au", "1", pid,
        "Delegate", "b", "true",
        "CollectMode", "s", "inactive-or-failed",
        "0", NULL,
    };
    /* clang-format on */

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, argv[0], &actions, NULL, argv, (char *const[]){ runtime, NULL }) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}
