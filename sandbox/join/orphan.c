#include "sandbox/join/handover.h"
#include "sandbox/join/join.h"

#include <errno.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void die_after(long milliseconds)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &alarm, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){ .it_value = { milliseconds / 1000, milliseconds % 1000 * 1000 } },
              NULL);
}

/* The process in the middle borrows the caller's memory, so that only one address space is copied. The caller's thread
 * stands still meanwhile, which makes it safe for that process to act as that thread. */
int cellblock_fork_orphan(long timeout_ms, void (*in_copy)(void))
{
    volatile int outcome = -ETIMEDOUT;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t middle = vfork();
    if (middle == 0) {
        die_after(timeout_ms);
        pid_t copy = fork();
        if (copy != 0) {
            outcome = copy < 0 ? -errno : copy;
            _exit(0);
        }
        setsid();
        register_restartable_sequences();
        sigprocmask(SIG_SETMASK, &before, NULL);
        die_after(timeout_ms);
        in_copy();
        return 0;
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    if (middle < 0)
        outcome = -errno;
    else
        waitpid(middle, NULL, 0);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return outcome;
}
