#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/kernel/kernel_internals.h"
#include "kernel_mgr/kernel/later.h"
#include "sandbox/files/files.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

/* Room in a message for what surrounds the largest result. */
#define MESSAGE_SLACK_BYTES ((size_t)4 << 20)
#define PRINTED_BYTES 500
/* How long a process may take to exit once a channel has closed, and its channels to close once it has exited. */
#define FAILING_MS 1500

static bool is_running(const struct kernel *self)
{
    return self->state < KERNEL_ENDING;
}

static void on_text(struct kernel *self, enum output_stream stream, const char *text, size_t size)
{
    if (self->state == KERNEL_STARTING)
        clip_append(&self->printed, text, size);
    else if (self->origin != ORIGIN_STOCK || self->config.recipe->spec.raw_output)
        self->config.events->text(self->config.arg, stream, text, size);
}

static void on_stdout(void *arg, const char *text, size_t size)
{
    on_text(arg, OUTPUT_STDOUT, text, size);
}

static void on_stderr(void *arg, const char *text, size_t size)
{
    on_text(arg, OUTPUT_STDERR, text, size);
}

/* The broker keeps no write end, but Linux opens one from the read end's name. */
static bool reuse_pipe(int *read_end, int ends[2])
{
    if (*read_end < 0)
        return false;
    auto_free char *path = xasprintf("/proc/self/fd/%d", *read_end);
    ends[1] = open(path, O_WRONLY | O_CLOEXEC);
    if (ends[1] >= 0)
        ends[0] = take_fd(read_end);
    return ends[1] >= 0;
}

int kernel_open_pipes(struct kernel *self, int read_ends[2], int write_ends[2], struct error *err)
{
    static output_pipe_fn *const readers[] = { [OUTPUT_STDOUT] = on_stdout, [OUTPUT_STDERR] = on_stderr };
    write_ends[0] = write_ends[1] = -1;
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        int ends[2];
        output_pipe_destroy(&self->pipes[i]);
        bool reused = read_ends && reuse_pipe(&read_ends[i], ends);
        if (!reused && jail_pipe(self->config.jail, ends, err) < 0)
            return -1;
        self->pipes[i] = output_pipe_new(self->loop, ends[0], self->address.key, readers[i], self);
        write_ends[i] = ends[1];
    }
    return 0;
}

void kernel_set_output_paused(struct kernel *self, bool paused)
{
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++)
        if (self->pipes[i])
            output_pipe_set_paused(self->pipes[i], paused);
}

void kernel_drain(struct kernel *self)
{
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        if (self->pipes[i])
            output_pipe_drain(self->pipes[i]);
    }
}

static void deliver_earlier_text(struct kernel *self, const struct jmsg *message)
{
    int64_t mark = json_get_integer(message->metadata, "cellblock_mark", 0);
    if (jmsg_is_status(message, "idle"))
        kernel_drain(self);
    for (size_t i = 0; mark > 0 && i < OUTPUT_STREAM_COUNT; i++) {
        if (self->pipes[i])
            output_pipe_reach(self->pipes[i], (uint64_t)mark);
    }
}

static void on_message(void *arg, enum jmsg_channel channel, struct jmsg *message)
{
    struct kernel *self = arg;
    if (channel == JMSG_IOPUB)
        deliver_earlier_text(self, message);
    if (is_running(self))
        self->config.events->message(self->config.arg, channel, message);
    if (self->state == KERNEL_STARTING)
        kernel_start_hear(self, channel, message);
}

static void on_dropped(void *arg, const char *reason)
{
    struct kernel *self = arg;
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++)
        output_pipe_skip_mark(self->pipes[i]);
    self->config.events->dropped(self->config.arg, reason);
}

static void on_settled(void *arg)
{
    struct kernel *self = arg;
    if (self->state == KERNEL_READY)
        self->config.events->unblocked(self->config.arg);
}

static void on_removed(void *arg, const struct error *err)
{
    /* The folder may never have been made, and goes with the sandbox in any case. */
    (void)arg;
    (void)err;
}

static void remove_folder(struct kernel *self)
{
    if (!self->folder[0])
        return;
    const struct jail *jail = self->config.jail;
    struct file_root root = { self->loop, jail_root_fd(jail), jail_host_uid(jail), jail_host_gid(jail) };
    if (root.fd >= 0)
        files_remove(&root, self->folder, on_removed, NULL);
    self->folder[0] = '\0';
}

void kernel_disconnect(struct kernel *self)
{
    kernel_start_cancel(self);
    kernel_process_destroy(&self->process);
    channels_destroy(&self->channels);
    remove_folder(self);
}

void kernel_finish(struct kernel *self, enum kernel_end_kind kind, const struct error *cause)
{
    if (!is_running(self))
        return;
    self->end = (struct kernel_end){ kind, *cause };
    self->state = KERNEL_ENDING;
    if (kind != KERNEL_STOPPED)
        kernel_host_count_death(self->config.host, self->end.cause.code);
    if (self->process)
        kernel_process_kill(self->process);
    kernel_disconnect(self);
    timer_start(self->deadline, 0);
}

static void await_rest_of_failure(struct kernel *self)
{
    if (self->state != KERNEL_FAILING)
        timer_start(self->deadline, FAILING_MS);
    self->state = KERNEL_FAILING;
    if (self->exited && !channels_are_live(self->channels))
        kernel_finish(self, self->end.kind, &self->end.cause);
}

static void on_channel_closed(void *arg, const struct error *err)
{
    struct kernel *self = arg;
    if (self->state == KERNEL_FORKING)
        return;
    if (!self->exited) {
        self->end.kind = KERNEL_DIED;
        error_set_code(&self->end.cause, ERR_CONFLICT, "protocol", "the kernel was killed because %s",
                       err ? err->message : "it closed its connection");
    }
    if (!err && self->state == KERNEL_STARTING)
        timer_start(self->deadline, FAILING_MS);
    else if (self->state == KERNEL_STARTING)
        kernel_start_failed(self, &self->end.cause);
    else if (err && !self->exited && err->system_errno == 0)
        kernel_finish(self, KERNEL_DIED, &self->end.cause);
    else
        await_rest_of_failure(self);
}

int kernel_open_channels(struct kernel *self, struct error *err)
{
    static const struct channels_events events = {
        .settled = on_settled, .message = on_message, .dropped = on_dropped, .closed = on_channel_closed
    };
    const struct kernel_host *host = self->config.host;
    size_t message_bytes = host->output_limits.results_bytes + host->output_limits.stream_bytes + MESSAGE_SLACK_BYTES;
    struct channels_config config = { self->loop, host->zmq, self->config.jail, self->address, message_bytes };
    self->channels = channels_new(&config, &events, self, err);
    return self->channels ? 0 : -1;
}

uint64_t kernel_take_oom_kills(struct kernel *self)
{
    uint64_t before = self->oom_kills;
    self->oom_kills = jail_oom_kills(self->config.jail);
    return self->oom_kills > before ? self->oom_kills - before : 0;
}

struct kernel_end kernel_explain_exit(struct kernel *self, const struct process_exit *exit)
{
    const struct jail_limits *limits = &self->config.recipe->jail.limits;
    struct kernel_end end = { .kind = KERNEL_DIED };
    if (exit->signal == SIGKILL && kernel_take_oom_kills(self) > 0) {
        end.kind = KERNEL_OUT_OF_MEMORY;
        error_set_code(&end.cause, ERR_CONFLICT, "out_of_memory",
                       "the kernel was killed at the sandbox's memory limit of %jd MB", (intmax_t)limits->memory_mb);
    } else if (exit->signal == SIGKILL && jail_disk_kills(self->config.jail) > self->disk_kills) {
        error_set_code(&end.cause, ERR_CONFLICT, "disk_full",
                       "the kernel was killed at the sandbox's disk limit of %jd MB", (intmax_t)limits->disk_mb);
    } else if (exit->signal && sigabbrev_np(exit->signal)) {
        error_set_code(&end.cause, ERR_CONFLICT, "signal", "the kernel was killed by SIG%s (%s)",
                       sigabbrev_np(exit->signal), sigdescr_np(exit->signal));
    } else if (exit->signal) {
        error_set_code(&end.cause, ERR_CONFLICT, "signal", "the kernel was killed by signal %d", exit->signal);
    } else {
        error_set_code(&end.cause, ERR_CONFLICT, "exit", "the kernel exited with status %d", exit->code);
    }
    return end;
}

void kernel_on_exit(struct kernel *self, const struct process_exit *exit)
{
    self->exited = true;
    self->end = kernel_explain_exit(self, exit);
    /* Its children may hold its sockets open. */
    kernel_process_kill(self->process);
    await_rest_of_failure(self);
}

static void on_deadline(void *arg)
{
    struct kernel *self = arg;
    struct kernel_end end = self->end;
    if (self->state == KERNEL_STARTING) {
        if (end.cause.kind == ERR_NONE)
            error_set(&end.cause, ERR_CONFLICT, "the kernel did not answer within %g s",
                      (double)self->config.host->start_timeout_ms / 1000);
        kernel_start_failed(self, &end.cause);
    } else if (self->state == KERNEL_FORKING) {
        error_set_code(&end.cause, ERR_CONFLICT, "timeout", "the kernel was killed because it was stuck in a fork");
        kernel_finish(self, KERNEL_DIED, &end.cause);
    } else if (self->state == KERNEL_FAILING) {
        kernel_finish(self, end.kind, &end.cause);
    } else {
        kernel_drain(self);
        if (self->state == KERNEL_ENDING)
            self->config.events->ended(self->config.arg, &end);
    }
}

struct kernel *kernel_allocate(const struct kernel_config *config)
{
    struct kernel *self = xnew(struct kernel);
    *self = (struct kernel){ .config = *config,
                             .loop = config->host->loop,
                             .deadline = timer_new(config->host->loop, on_deadline, self),
                             .oom_kills = jail_oom_kills(config->jail),
                             .disk_kills = jail_disk_kills(config->jail),
                             .printed.limit = PRINTED_BYTES };
    return self;
}

void kernel_stop(struct kernel *self, const char *cause)
{
    struct error err;
    error_set(&err, ERR_CONFLICT, "%s", cause);
    kernel_finish(self, KERNEL_STOPPED, &err);
}

void kernel_destroy(struct kernel **self)
{
    struct kernel *kernel = take_ptr(self);
    if (!kernel)
        return;
    kernel->state = KERNEL_DESTROYED;
    kernel_disconnect(kernel);
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++)
        output_pipe_destroy(&kernel->pipes[i]);
    timer_destroy(&kernel->deadline);
    clip_free(&kernel->printed);
    free_later(kernel->loop, kernel);
}

bool kernel_is_ready(const struct kernel *self)
{
    return self && self->state == KERNEL_READY;
}

bool kernel_is_starting(const struct kernel *self)
{
    return self->state == KERNEL_STARTING;
}

bool kernel_has_signals_on_the_way(const struct kernel *self)
{
    return self->process && kernel_process_has_signals_on_the_way(self->process);
}

bool kernel_is_ours(const struct kernel *self)
{
    return self->origin != ORIGIN_STOCK;
}

int kernel_send(struct kernel *self, enum jmsg_channel channel, struct jmsg *message, struct error *err)
{
    if (!kernel_is_ready(self))
        return error_set(err, ERR_CONFLICT, "the kernel has ended");
    if (jmsg_is(message, "execute_request"))
        kernel_process_mark(self->process);
    return channels_send(self->channels, channel, message, err);
}

void kernel_kill_new_children(struct kernel *self)
{
    if (kernel_is_ready(self))
        kernel_process_kill_since_mark(self->process);
}

bool kernel_settle_channel(struct kernel *self, enum jmsg_channel channel)
{
    return channels_settle(self->channels, channel);
}

void kernel_interrupt(struct kernel *self, unsigned attempt)
{
    if (!kernel_is_ready(self))
        return;
    const struct kernel_spec *spec = &self->config.recipe->spec;
    if (spec->interrupt_by_message && !(spec->signal_first && attempt % 2 == 0)) {
        auto_jmsg struct jmsg *request = jmsg_new("interrupt_request", HOUSEKEEPING_SESSION, NULL, NULL);
        struct error err;
        if (channels_send(self->channels, JMSG_CONTROL, request, &err) == 0)
            return;
    }
    kernel_process_interrupt(self->process);
}

void kernel_on_fork_line(struct kernel *self, const char *event, const json_t *message)
{
    bool rebound = strcmp(event, "ready") == 0;
    bool untouched = strcmp(event, "refused") == 0 && !json_get_bool(message, "rebound");
    if (!rebound && !untouched)
        return;
    struct error err;
    if (rebound || !channels_are_whole(self->channels)) {
        channels_destroy(&self->channels);
        if (kernel_open_channels(self, &err) < 0) {
            kernel_finish(self, KERNEL_DIED, &err);
            return;
        }
    }
    timer_stop(self->deadline);
    self->state = KERNEL_READY;
    self->config.events->unblocked(self->config.arg);
}

struct fork_request *kernel_fork(struct kernel *self, fork_done_fn *done, void *arg, struct error *err)
{
    if (kernel_is_ours(self)) {
        uint64_t timeout_ms = self->config.host->fork_timeout_ms;
        struct fork_request *request = kernel_process_fork(self->process, timeout_ms, done, arg, err);
        if (request) {
            self->state = KERNEL_FORKING;
            timer_start(self->deadline, timeout_ms);
        }
        return request;
    }
    const struct kernel_spec *spec = &self->config.recipe->spec;
    if (spec->python)
        error_set_code(err, ERR_CONFLICT, "fork_unsupported",
                       "this context runs the stock ipykernel, which cannot fork");
    else
        error_set_code(err, ERR_CONFLICT, "fork_unsupported", "only Python contexts can fork, and this one runs %s",
                       spec->language);
    return NULL;
}
