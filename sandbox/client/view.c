#include "sandbox/client/view.h"

#include "base/install_paths.h"
#include "sandbox/wire/message.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* The spawner's program does it, since AppArmor may let no other make a namespace. */
int view_open(const char *folder, struct error *err)
{
    auto_free char *program = install_libexec_path("cellblock-spawner", err);
    auto_message_fds struct message_fds pair = { .items = { -1, -1 }, .count = 2 }, fds = { 0 };
    if (!program)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.items) < 0)
        return error_errno(err, "make a socket pair");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pair.items[1], CHANNEL_FD);
    pid_t child;
    errno = posix_spawn(&child, program, &actions, NULL,
                        (char *[]){ "cellblock-spawner", "view", (char *)folder, NULL }, (char *[]){ NULL });
    int failure = errno ? error_errno(err, "run %s", program) : 0;
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        return -1;
    fd_close(&pair.items[1]);
    struct message answer;
    int received = message_receive(pair.items[0], &answer, &fds);
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (received > 0 && answer.type == MESSAGE_FAILED)
        return message_failure(&answer, err);
    return fds.count > 0 ? message_fds_take(&fds, 0) : error_set(err, ERR_INTERNAL, "no view of %s came", folder);
}
