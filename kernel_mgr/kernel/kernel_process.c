#include "kernel_mgr/kernel/kernel_process.h"

#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/transport/side_channel.h"

#include <limits.h>
#include <signal.h>
#include <string.h>

#define COPY_ENDED                                                                                                     \
    "the copy ended before it was ready: the sandbox is out of memory, or something that is loaded crashed or hung "   \
    "in it"

struct kernel_process {
    uv_loop_t *loop;
    struct jail *jail;
    const struct kernel_process_events *events;
    void *arg;
    struct process *process;
    struct process_mark mark;
    struct side_channel *channel;
    struct fork_request *fork;  /* The fork that it has yet to answer. */
    unsigned abandoned_forks;   /* Answers still to come that nobody waits for. */
    struct fork_request *birth; /* The fork that made it, until that is done. */
};

struct fork_request {
    struct kernel_process *parent; /* NULL once it has answered. */
    struct kernel_process *child;
    int child_pid; /* 0 until the child has spoken. */
    struct notices notices;
    struct timer *timer;
    struct error failure; /* Reported when the timer fires. */
    fork_done_fn *done;
    void *arg;
};

static bool is_event(const json_t *message, const char *name)
{
    const char *event = json_get_text(message, "event");
    return event && strcmp(event, name) == 0;
}

void fork_request_cancel(struct fork_request **request)
{
    struct fork_request *self = take_ptr(request);
    if (!self)
        return;
    if (self->parent) {
        self->parent->fork = NULL;
        self->parent->abandoned_forks++;
    }
    /* A child whose pid is not known yet exits when its channel closes. */
    kernel_process_destroy(&self->child);
    timer_destroy(&self->timer);
    notices_free(&self->notices);
    free(self);
}

static void release_parent(struct fork_request *self)
{
    take_ptr(&self->parent)->fork = NULL;
}

static void fail_fork(struct fork_request *self, const char *code, const char *cause)
{
    if (self->failure.kind == ERR_NONE)
        error_set_code(&self->failure, ERR_CONFLICT, code, "%s", cause);
    timer_start(self->timer, 0);
}

static void on_fork_timer(void *arg)
{
    struct fork_request *self = arg;
    struct error err = self->failure;
    if (err.kind == ERR_NONE) {
        error_set_code(&err, ERR_CONFLICT, "fork_failed", "the fork took too long%s",
                       self->parent ? ", and the stuck process was killed" : "");
        if (self->parent)
            kernel_process_kill(self->parent);
    }
    fork_done_fn *done = self->done;
    void *done_arg = self->arg;
    fork_request_cancel(&self);
    done(done_arg, NULL, NULL, &err);
}

static void on_started(void *arg, int pid)
{
    (void)pid;
    struct kernel_process *self = arg;
    struct fork_request *request = self->birth;
    if (!request || request->failure.kind != ERR_NONE)
        return;
    fork_done_fn *done = request->done;
    void *done_arg = request->arg;
    auto_notices struct notices notices = { 0 };
    notices_move(&notices, &request->notices);
    self->birth = NULL;
    request->child = NULL;
    fork_request_cancel(&request);
    done(done_arg, self, &notices, NULL);
}

static void lose_fork(struct kernel_process *self, const char *cause)
{
    struct fork_request *request = self->fork;
    if (!request)
        return;
    release_parent(request);
    fail_fork(request, "fork_failed", cause);
}

static void report_end(struct kernel_process *self, const struct process_exit *exit, const struct error *err)
{
    lose_fork(self, "the process ended while it was being copied");
    if (self->birth)
        fail_fork(self->birth, "fork_failed", COPY_ENDED);
    else
        self->events->ended(self->arg, exit, err);
}

static void on_failed(void *arg, const struct error *err)
{
    report_end(arg, NULL, err);
}

static void on_exited(void *arg, const struct process_exit *exit)
{
    report_end(arg, exit, NULL);
}

static void on_signalled(void *arg)
{
    struct kernel_process *self = arg;
    if (self->events && self->events->signalled)
        self->events->signalled(self->arg);
}

static const struct process_events process_events = {
    .started = on_started, .failed = on_failed, .exited = on_exited, .signalled = on_signalled
};

/* The child belongs to pid 1 only once the parent has answered. */
static void adopt_when_known(struct fork_request *self)
{
    struct kernel_process *child = self->child;
    if (self->parent || self->failure.kind != ERR_NONE || child->process)
        return;
    if (self->child_pid < 0)
        fail_fork(self, "fork_failed", COPY_ENDED);
    if (self->child_pid <= 0)
        return;
    child->process = process_adopt(child->jail, self->child_pid, &process_events, child, &self->failure);
    if (!child->process)
        timer_start(self->timer, 0);
}

static void on_fork_answer(struct kernel_process *self, const json_t *message)
{
    if (self->abandoned_forks > 0) {
        self->abandoned_forks--;
        return;
    }
    struct fork_request *request = self->fork;
    if (!request)
        return;
    release_parent(request);
    if (is_event(message, "refused")) {
        const char *cause = json_get_text(message, "cause");
        fail_fork(request, "fork_refused", cause ? cause : "the kernel refused to fork");
        return;
    }
    notices_add_from_kernel(&request->notices, json_object_get(message, "notices"));
    adopt_when_known(request);
}

static void on_child_line(struct fork_request *request, const json_t *message)
{
    if (request->child_pid != 0)
        return;
    int64_t pid = is_event(message, "parked") ? json_get_integer(message, "pid", -1) : -1;
    request->child_pid = pid > 0 && pid <= INT_MAX ? (int)pid : -1;
    adopt_when_known(request);
}

static void on_line(void *arg, const json_t *message)
{
    struct kernel_process *self = arg;
    if (self->birth) {
        on_child_line(self->birth, message);
        return;
    }
    if (!message) {
        lose_fork(self, "the process closed its side channel");
        return;
    }
    if (is_event(message, "forked") || is_event(message, "refused"))
        on_fork_answer(self, message);
    if (self->events->said)
        self->events->said(self->arg, message);
}

static struct kernel_process *allocate(uv_loop_t *loop, struct jail *jail)
{
    struct kernel_process *self = xnew(struct kernel_process);
    *self = (struct kernel_process){ .loop = loop, .jail = jail };
    return self;
}

struct kernel_process *kernel_process_new(uv_loop_t *loop, struct jail *jail,
                                          const struct kernel_process_origin *origin, struct error *err)
{
    struct kernel_process *self = allocate(loop, jail);
    auto_fd int far_end = -1;
    if (origin->has_side_channel && !(self->channel = side_channel_new(loop, &far_end, on_line, self, err))) {
        kernel_process_destroy(&self);
        return NULL;
    }
    struct process_spec spec = { .argv = origin->argv,
                                 .envp = origin->envp,
                                 .cwd = origin->cwd,
                                 .fds = { -1, origin->stdout_fd, origin->stderr_fd, far_end },
                                 .fd_count = origin->has_side_channel ? 4 : 3,
                                 .locks_itself = origin->has_side_channel };
    self->process = origin->template ? template_spawn(origin->template, jail, spec.fds, &process_events, self, err)
                                     : process_spawn(jail, &spec, &process_events, self, err);
    if (!self->process)
        kernel_process_destroy(&self);
    return self;
}

void kernel_process_listen(struct kernel_process *self, const struct kernel_process_events *events, void *arg)
{
    self->events = events;
    self->arg = arg;
}

void kernel_process_destroy(struct kernel_process **self)
{
    struct kernel_process *process = take_ptr(self);
    if (!process)
        return;
    lose_fork(process, "the process was stopped while it was being copied");
    if (process->process)
        process_signal(process->process, SIGKILL);
    process_destroy(&process->process);
    side_channel_destroy(&process->channel);
    free(process);
}

void kernel_process_interrupt(struct kernel_process *self)
{
    /* Our kernel does its own work, so what earlier cells started can be spared. Another may be a wrapper's child. */
    if (self->channel)
        process_interrupt_since(self->process, self->mark);
    else
        process_signal_group(self->process, SIGINT);
}

void kernel_process_mark(struct kernel_process *self)
{
    self->mark = process_mark(self->process);
}

void kernel_process_kill_since_mark(struct kernel_process *self)
{
    process_kill_descendants(self->process, self->mark);
}

bool kernel_process_has_signals_on_the_way(const struct kernel_process *self)
{
    return process_has_signals_on_the_way(self->process);
}

void kernel_process_kill(struct kernel_process *self)
{
    process_kill_tree(self->process);
}

int kernel_process_start(struct kernel_process *self, const json_t *line, const int fds[2], struct error *err)
{
    return side_channel_send(self->channel, line, fds, 2, err);
}

int kernel_process_tell(struct kernel_process *self, const json_t *line, int fd, struct error *err)
{
    return side_channel_send(self->channel, line, &fd, 1, err);
}

struct fork_request *kernel_process_fork(struct kernel_process *self, uint64_t timeout_ms, fork_done_fn *done,
                                         void *arg, struct error *err)
{
    if (self->fork) {
        error_set_code(err, ERR_CONFLICT, "context_busy", "the process is already being copied");
        return NULL;
    }
    struct kernel_process *child = allocate(self->loop, self->jail);
    auto_fd int far_end = -1;
    json_auto_t *line = json_pack("{s:s, s:f}", "op", "fork", "timeout_s", (double)timeout_ms / 1000);
    child->channel = side_channel_new(self->loop, &far_end, on_line, child, err);
    if (!child->channel || side_channel_send(self->channel, line, &far_end, 1, err) < 0) {
        kernel_process_destroy(&child);
        return NULL;
    }
    struct fork_request *request = xnew(struct fork_request);
    *request = (struct fork_request){
        .parent = self, .child = child, .timer = timer_new(self->loop, on_fork_timer, request), .done = done, .arg = arg
    };
    self->fork = child->birth = request;
    timer_start(request->timer, timeout_ms + FORK_GRACE_MS);
    return request;
}
