#include "sandbox/join/handover.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

/* Forking a Python that has pandas loaded costs milliseconds, and both parents would exit at once. So the three
 * processes share one address space: the younger two start on side stacks, and the last jumps back to the main stack
 * when the others are gone. It then redoes what libc's fork does for a thread's identity. */

#define SIDE_STACK_SIZE 16384
#define RSEQ_AREA_SIZE 32

struct handover {
    jmp_buf resume;
    int elders[2]; /* A pipe that reaches its end when both elders have let go of the memory. */
    int failure;   /* An errno from the second fork. */
    pid_t *thread_id;
    void *robust_list;
    size_t robust_list_size;
    alignas(16) char stacks[2][SIDE_STACK_SIZE];
};

static int take_over(void *arg)
{
    struct handover *self = arg;
    char byte;
    close(self->elders[1]);
    if (read(self->elders[0], &byte, 1) != 0)
        _exit(EXIT_FAILURE);
    close(self->elders[0]);
    longjmp(self->resume, 1);
}

static int pass_on(void *arg)
{
    struct handover *self = arg;
    if (clone(take_over, self->stacks[1] + SIDE_STACK_SIZE, CLONE_VM | SIGCHLD, self) >= 0)
        return 0;
    self->failure = errno;
    return take_over(self);
}

void register_restartable_sequences(void)
{
#ifdef RSEQ_SIG
    if (__rseq_size > 0)
        syscall(SYS_rseq, (char *)__builtin_thread_pointer() + __rseq_offset,
                __rseq_size > RSEQ_AREA_SIZE ? __rseq_size : RSEQ_AREA_SIZE, 0, RSEQ_SIG);
#endif
}

static void restore_thread_identity(const struct handover *self)
{
    *self->thread_id = (pid_t)syscall(SYS_set_tid_address, self->thread_id);
    syscall(SYS_set_robust_list, self->robust_list, self->robust_list_size);
    register_restartable_sequences();
}

static int fork_twice(void)
{
    for (int i = 0; i < 2; i++) {
        pid_t pid = fork();
        if (pid < 0)
            return -1;
        if (pid > 0)
            _exit(EXIT_SUCCESS);
    }
    return 0;
}

int handover_to_grandchild(void)
{
    static struct handover self;
    /* Kernels built without checkpoint support do not tell where libc keeps the thread's id. */
    if (prctl(PR_GET_TID_ADDRESS, &self.thread_id, 0L, 0L, 0L) < 0 || !self.thread_id ||
        syscall(SYS_get_robust_list, 0, &self.robust_list, &self.robust_list_size) < 0)
        return fork_twice();
    if (pipe2(self.elders, O_CLOEXEC) < 0)
        return -1;

    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    if (setjmp(self.resume) == 0) {
        if (clone(pass_on, self.stacks[0] + SIDE_STACK_SIZE, CLONE_VM | SIGCHLD, &self) < 0)
            return -1;
        _exit(EXIT_SUCCESS);
    }
    restore_thread_identity(&self);
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = self.failure;
    return self.failure ? -1 : 0;
}
