#include "sandbox/init/program.h"

#include "sandbox/init/tree.h"
#include "sandbox/wire/parcel.h"
#include "sandbox/wire/plans.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define STANDARD_STREAMS 3
#define STATUS_FD 4 /* Just past the program's own. */
#define EXIT_NOT_STARTED 127

static int open_terminal(const struct spawn_plan *plan, struct error *err)
{
    auto_fd int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct winsize size = { .ws_row = plan->rows, .ws_col = plan->columns };
    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){ 0 }) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0)
        return error_errno(err, "open a terminal");
    return take_fd(&master);
}

static int arrange_descriptors(const struct spawn_plan *plan, const struct message_fds *fds, int master, int status)
{
    int fallback = master >= 0 ? ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY) : open("/dev/null", O_RDWR | O_CLOEXEC);
    if (fallback < 0 || (master >= 0 && ioctl(fallback, TIOCSCTTY, 0) < 0))
        return -1;
    int wanted[STATUS_FD + 1] = { fallback, fallback, fallback, -1, status };
    for (size_t i = master >= 0 ? STANDARD_STREAMS : 0; i < STATUS_FD; i++)
        if (plan->fd_positions[i] > 0)
            wanted[i] = fds->items[plan->fd_positions[i]];
    return confine_descriptors(wanted, STATUS_FD + 1, STATUS_FD);
}

static int set_limits(const struct spawn_plan *plan)
{
    if (plan->cpu_s && confine_limit(RLIMIT_CPU, plan->cpu_s, plan->cpu_s + 1) < 0)
        return -1;
    if (plan->file_bytes && confine_limit(RLIMIT_FSIZE, plan->file_bytes, plan->file_bytes) < 0)
        return -1;
    if (plan->open_files && confine_limit(RLIMIT_NOFILE, plan->open_files, plan->open_files) < 0)
        return -1;
    return plan->stack_bytes ? confine_limit(RLIMIT_STACK, plan->stack_bytes, plan->stack_bytes) : 0;
}

static void execute(char **argv, char **envp, struct error *err)
{
    /* execvpe searches the caller's PATH, not the one it is given. */
    static char *default_path[] = { "PATH=" SANDBOX_DEFAULT_PATH, NULL };
    environ = envp;
    if (!getenv("PATH"))
        environ = default_path;
    execvpe(argv[0], argv, envp);

    int cause = errno;
    if (cause == ENOENT || cause == ENOTDIR || cause == ENAMETOOLONG)
        error_set_code(err, ERR_NOT_FOUND, "program_not_found", "%.200s: no such program in the sandbox", argv[0]);
    else if (cause == E2BIG)
        error_set(err, ERR_TOO_LARGE, "the arguments and environment pass Linux's limit: 128 KiB each, 2 MiB in all");
    else
        error_set_code(err, ERR_INVALID, "not_executable", "%.200s cannot be run: %s", argv[0], strerror(cause));
    err->system_errno = cause;
}

/* Returns only on failure. */
static void become(const struct spawn_plan *plan, const struct parcel *parcel, struct error *err)
{
    if (confine_open_files() < 0) {
        error_errno(err, "limit open files");
        return;
    }
    /* Safe only now that pid 1's socket is closed; /proc/self is not writable before. */
    prctl(PR_SET_DUMPABLE, 1L, 0L, 0L, 0L);
    confine_volunteer_for_oom();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    if (chdir(SANDBOX_WORKSPACE) < 0 || (plan->cwd[0] && chdir(plan->cwd) < 0))
        error_set_code(err, ERR_NOT_FOUND, "cwd_not_found", "cannot start in %.200s: %s",
                       plan->cwd[0] ? plan->cwd : SANDBOX_WORKSPACE, strerror(errno));
    else if (set_limits(plan) < 0)
        error_errno(err, "set resource limits");
    else
        execute(parcel->lists[SPAWN_ARGV], parcel->lists[SPAWN_ENVP], err);
}

int program_start(const struct message_fds *fds, rlim_t tag, struct program *out, struct error *err)
{
    struct spawn_plan plan;
    auto_parcel struct parcel parcel = { 0 };
    if (parcel_read(fds->count > 0 ? fds->items[0] : -1, &plan, sizeof plan, &parcel, err) < 0)
        return -1;
    auto_fd int master = plan.has_terminal ? open_terminal(&plan, err) : -1;
    if (plan.has_terminal && master < 0)
        return -1;
    auto_message_fds struct message_fds status = { .items = { -1, -1 }, .count = 2 };
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, status.items) < 0)
        return error_errno(err, "create a socket pair");

    pid_t pid = fork();
    if (pid < 0 && errno == EAGAIN)
        return error_set_code(err, ERR_CONFLICT, "process_limit", "the sandbox is at its limit of processes");
    if (pid < 0)
        return error_errno(err, "fork");
    if (pid == 0) {
        tree_tag(0, tag);
        setsid();
        bool arranged = arrange_descriptors(&plan, fds, master, status.items[1]) == 0;
        if (arranged)
            become(&plan, &parcel, err);
        else
            error_errno(err, "arrange descriptors");
        message_send_failure(arranged ? STATUS_FD : status.items[1], 0, err);
        _exit(EXIT_NOT_STARTED);
    }
    *out = (struct program){ .pid = pid, .status = message_fds_take(&status, 0), .terminal = take_fd(&master) };
    return 0;
}

int program_outcome(int status, struct error *err)
{
    struct message message;
    auto_message_fds struct message_fds fds = { 0 };
    return message_receive(status, &message, &fds) > 0 ? message_failure(&message, err) : 0;
}
