/* process.h: one process inside a jail, with all its descendants. spawner.h has the rules on callbacks. */
#pragma once

#include "sandbox/client/jail.h"

#define PROCESS_MAX_FDS 4
#define PROCESS_MAX_ARGUMENT_BYTES (4 << 20) /* argv and envp together. Linux allows 128 KiB for one string. */

struct channel;
struct nursery;
struct process;

struct process_terminal {
    uint16_t columns, rows;
};

/* Zero leaves a limit as the jail has it. Each holds per process. */
struct process_rlimits {
    uint64_t cpu_s; /* SIGXCPU then, SIGKILL a second later. */
    uint64_t file_bytes;
    uint64_t open_files;
    uint64_t stack_bytes;
};

struct process_spec {
    char *const *argv; /* argv[0] is looked up inside, in envp's PATH or else SANDBOX_DEFAULT_PATH. */
    char *const *envp; /* The whole environment: nothing is added. May be NULL. */
    const char *cwd;   /* NULL is the workspace; a relative path starts there. */
    /* Become descriptors 0 to fd_count - 1. Borrowed: close yours when the call returns. -1, or a missing standard
     * stream, gives /dev/null. */
    int fds[PROCESS_MAX_FDS];
    size_t fd_count;
    /* If not NULL, descriptors 0 to 2 are a new controlling terminal instead. */
    const struct process_terminal *terminal;
    struct process_rlimits rlimits;
    /* Lets it start in a `forbid_exec` jail. The caller vouches that the program calls cellblock_forbid_exec
     * (join/join.h) before it runs any untrusted code. */
    bool locks_itself;
};

struct process_exit {
    int code;   /* -1 if a signal ended it. */
    int signal; /* 0 if it exited. SIGKILL if its jail ended. */
    /* Its own use, and that of the children it waited for. */
    uint64_t user_us, system_us, peak_memory_bytes;
};

struct process_mark {
    int64_t tick; /* Linux dates a process to a hundredth of a second; within one, pids give the order. */
    int highest_pid;
};

/* Either `failed` runs, or `started` and later `exited`. The handle needs process_destroy in both cases. */
struct process_events {
    /* May be NULL. `pid` is as seen inside. */
    void (*started)(void *arg, int pid);
    /* ERR_NOT_FOUND with code "program_not_found" or "cwd_not_found"; ERR_INVALID "not_executable";
     * ERR_TOO_LARGE; ERR_CONFLICT "process_limit"; ERR_GONE if the jail ended; ERR_UNAVAILABLE "template_died". */
    void (*failed)(void *arg, const struct error *err);
    /* Its descendants may still run, and hold its pipes open. */
    void (*exited)(void *arg, const struct process_exit *exit);
    /* May be NULL. process_has_signals_on_the_way has turned false, while it runs. */
    event_fn *signalled;
};

/* The process leads a new session. Copies `spec` and `events`. ERR_FORBIDDEN "exec_forbidden" under `forbid_exec`. */
struct process *process_spawn(struct jail *jail, const struct process_spec *spec, const struct process_events *events,
                              void *arg, struct error *err);

/* Takes charge of a process that was reparented to pid 1. If it has just died, `started` and `exited` still run.
 * `pid` may be hostile: one that is unknown or already has a handle gives `failed`. */
struct process *process_adopt(struct jail *jail, int pid, const struct process_events *events, void *arg,
                              struct error *err);

/* A nursery makes processes by asking for forks over a template's channel, which it borrows: see template_spawn. */
struct nursery *nursery_new(uv_loop_t *loop, struct channel *template);
struct process *nursery_spawn(struct nursery *nursery, struct jail *jail, const int fds[PROCESS_MAX_FDS],
                              const struct process_events *events, void *arg, struct error *err);
/* Those that still wait for their jail fail, on a later turn of the loop. Safe to repeat. */
void nursery_destroy(struct nursery **address);

/* 0 before `started`. */
int process_pid(const struct process *self);
/* Hands over the terminal's master, once, from `started` on. Otherwise -1. Resize it with TIOCSWINSZ. */
int process_take_terminal(struct process *self);

/* These may be called before `started`. The first does nothing after `exited`; the others still reach what is left. */
void process_signal(struct process *self, int signal);
void process_signal_group(struct process *self, int signal);
/* SIGKILL for it and its descendants, even those that called setsid or were orphaned, but not those adopted since.
 * Code that sets out to escape this can, and ends with the jail. */
void process_kill_tree(struct process *self);

/* Now, exactly: whatever starts in its jail after this call is later than the mark. Takes a few microseconds. */
struct process_mark process_mark(const struct process *self);
/* SIGKILL for the descendants that began after `since`, except those whose parent is an older descendant, such as a
 * server's workers. The process itself lives. */
void process_kill_descendants(struct process *self, struct process_mark since);
/* SIGINT for the process, and then for those same descendants if they are still in its process group. */
void process_interrupt_since(struct process *self, struct process_mark since);

/* Signals and kills go through pid 1, which may be slow. Until this is false, they can hit whatever is started next. */
bool process_has_signals_on_the_way(const struct process *self);

/* Forgets the process and does not kill it; signals already asked for are still sent. */
void process_destroy(struct process **self);
