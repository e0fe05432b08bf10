/* cellblock-init: a jail's pid 1. It is as confined as the code it starts, and carries none of its data.
 * It handles no signal, so the kernel drops every one sent from inside. */
#include "sandbox/init/children.h"
#include "sandbox/init/sockets.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

static int announce(void)
{
    auto_message_fds struct message_fds fds = {
        .items = { open("/", O_PATH | O_CLOEXEC), (int)syscall(SYS_pidfd_open, 1, 0) },
        .count = 2,
    };
    return message_send(CHANNEL_FD, &(struct message){ .type = MESSAGE_READY }, &fds);
}

/* Returns false once the broker has gone. */
static bool serve(struct children *children)
{
    struct message request;
    auto_message_fds struct message_fds fds = { 0 };
    if (message_receive(CHANNEL_FD, &request, &fds) <= 0)
        return false;
    switch (request.type) {
    case MESSAGE_SPAWN:
        children_spawn(children, request.id, &fds);
        break;
    case MESSAGE_ADOPT:
        children_adopt(children, request.id, (pid_t)request.values[0]);
        break;
    case MESSAGE_DIAL_UNIX:
    case MESSAGE_DIAL_TCP:
    case MESSAGE_LISTEN:
        sockets_serve(&request);
        break;
    default:
        children_command(children, &request);
    }
    return true;
}

static int watch(int events, int *fd)
{
    return epoll_ctl(events, EPOLL_CTL_ADD, *fd, &(struct epoll_event){ .events = EPOLLIN, .data.ptr = fd });
}

int main(void)
{
    if (getpid() != 1) {
        fputs("cellblock-init is started by cellblock, inside a sandbox\n", stderr);
        return EXIT_FAILURE;
    }
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_SETMASK, &child_ended, NULL);
    int channel = CHANNEL_FD, events = epoll_create1(EPOLL_CLOEXEC);
    int signals = signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK);
    if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0 || watch(events, &channel) < 0 || watch(events, &signals) < 0 ||
        announce() < 0)
        return EXIT_FAILURE;

    static struct children children;
    children_init(&children, events);
    for (;;) {
        /* One event at a time, since serving one may free the child that another points to. */
        struct epoll_event event;
        struct signalfd_siginfo info;
        if (epoll_wait(events, &event, 1, -1) < 1)
            continue;
        if (event.data.ptr == &channel) {
            if (!serve(&children))
                return EXIT_SUCCESS;
        } else if (event.data.ptr != &signals) {
            children_on_event(&children, event.data.ptr);
        } else if (read(signals, &info, sizeof info) > 0) {
            children_reap(&children);
        }
    }
}
