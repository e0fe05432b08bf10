#include "kernel_mgr/kernel/kernel.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/kernel/later.h"
#include "kernel_mgr/output/output_pipe.h"
#include "kernel_mgr/templates/templates.h"
#include "kernel_mgr/transport/channels.h"
#include "sandbox/files/files.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Room in a message for what surrounds the largest result. */
#define MESSAGE_SLACK_BYTES ((size_t)4 << 20)
#define PRINTED_BYTES 500
/* How long a process may take to exit once a channel has closed, and its channels to close once it has exited. */
#define FAILING_MS 1500
#define TEMPLATE_LOOK_MS 25
#define AWAIT_SANDBOX_MS 1
#define ASK_AGAIN_MS 10

enum kernel_origin { ORIGIN_TEMPLATE, ORIGIN_COLD, ORIGIN_STOCK, ORIGIN_COPY };

enum kernel_state {
    KERNEL_STARTING,
    KERNEL_READY,
    KERNEL_FORKING,
    KERNEL_FAILING, /* Its process has exited or a channel has closed; the other and its last messages are awaited. */
    KERNEL_ENDING,  /* All is closed but its pipes, and `ended` is due. */
    KERNEL_DESTROYED,
};

/* A write that may outlast its kernel. */
struct pending_file {
    struct kernel *kernel;
};

struct kernel {
    struct kernel_config config;
    const struct kernel_shared *shared;
    uv_loop_t *loop;
    enum kernel_origin origin;
    enum kernel_state state;
    struct kernel_address address;
    char folder[KERNEL_PREFIX_SIZE - 8]; /* Holds its sockets and connection file; empty once removed. */
    struct kernel_process *process;
    struct channels *channels;
    struct output_pipe *pipes[OUTPUT_STREAM_COUNT];
    struct timer *deadline; /* For the state that it is in. */
    struct kernel_end end;
    bool exited;
    unsigned unanswered_interrupts;
    uint64_t oom_kills, disk_kills; /* The sandbox's counts when last seen. */

    /* While it starts. */
    struct timer *retry;
    struct pending_file *pending_file;
    struct clip printed;
    bool heard_shell, heard_iopub;
};

static void hear_while_starting(struct kernel *self, enum jmsg_channel channel, struct jmsg *message);
static void start_failed(struct kernel *self, const struct error *cause);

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

static int open_pipes(struct kernel *self, int read_ends[2], int write_ends[2], struct error *err)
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
    if (self->unanswered_interrupts > 0 && jmsg_is(message, "interrupt_reply") && --self->unanswered_interrupts == 0)
        self->config.events->signalled(self->config.arg);
    if (is_running(self))
        self->config.events->message(self->config.arg, channel, message);
    if (self->state == KERNEL_STARTING)
        hear_while_starting(self, channel, message);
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

static void cancel_start(struct kernel *self)
{
    timer_destroy(&self->retry);
    if (self->pending_file)
        take_ptr(&self->pending_file)->kernel = NULL;
}

static void disconnect(struct kernel *self)
{
    cancel_start(self);
    kernel_process_destroy(&self->process);
    channels_destroy(&self->channels);
    remove_folder(self);
}

static void finish(struct kernel *self, enum kernel_end_kind kind, const struct error *cause)
{
    if (!is_running(self))
        return;
    self->end = (struct kernel_end){ kind, *cause };
    self->state = KERNEL_ENDING;
    if (kind != KERNEL_STOPPED)
        kernel_host_count_death(self->config.host, self->end.cause.code);
    if (self->process)
        kernel_process_kill(self->process);
    disconnect(self);
    timer_start(self->deadline, 0);
}

static void await_rest_of_failure(struct kernel *self)
{
    if (self->state != KERNEL_FAILING)
        timer_start(self->deadline, FAILING_MS);
    self->state = KERNEL_FAILING;
    if (self->exited && !channels_are_live(self->channels))
        finish(self, self->end.kind, &self->end.cause);
}

static void on_channel_closed(void *arg, const struct error *err)
{
    struct kernel *self = arg;
    if (!self->exited) {
        self->end.kind = KERNEL_DIED;
        error_set_code(&self->end.cause, ERR_CONFLICT, "protocol", "the kernel was killed because %s",
                       err ? err->message : "it closed its connection");
    }
    if (!err && self->state == KERNEL_STARTING)
        timer_start(self->deadline, FAILING_MS);
    else if (self->state == KERNEL_STARTING)
        start_failed(self, &self->end.cause);
    else if (err && !self->exited && err->system_errno == 0)
        finish(self, KERNEL_DIED, &self->end.cause);
    else
        await_rest_of_failure(self);
}

static int open_channels(struct kernel *self, struct error *err)
{
    static const struct channels_events events = {
        .settled = on_settled, .message = on_message, .dropped = on_dropped, .closed = on_channel_closed
    };
    const struct kernel_shared *shared = self->shared;
    size_t message_bytes =
        shared->output_limits.results_bytes + shared->output_limits.stream_bytes + MESSAGE_SLACK_BYTES;
    struct channels_config config = { self->loop, shared->zmq, self->config.jail, self->address, message_bytes };
    self->channels = channels_new(&config, &events, self, err);
    return self->channels ? 0 : -1;
}

uint64_t kernel_take_oom_kills(struct kernel *self)
{
    uint64_t before = self->oom_kills;
    self->oom_kills = jail_oom_kills(self->config.jail);
    return self->oom_kills > before ? self->oom_kills - before : 0;
}

static struct kernel_end explain_exit(struct kernel *self, const struct process_exit *exit)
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

static void on_exit_while_running(struct kernel *self, const struct process_exit *exit)
{
    self->exited = true;
    self->end = explain_exit(self, exit);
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
                      (double)self->shared->start_timeout_ms / 1000);
        start_failed(self, &end.cause);
    } else if (self->state == KERNEL_FORKING) {
        error_set_code(&end.cause, ERR_CONFLICT, "timeout", "the kernel was killed because it was stuck in a fork");
        finish(self, KERNEL_DIED, &end.cause);
    } else if (self->state == KERNEL_FAILING) {
        finish(self, end.kind, &end.cause);
    } else {
        kernel_drain(self);
        if (self->state == KERNEL_ENDING)
            self->config.events->ended(self->config.arg, &end);
    }
}

static struct kernel *allocate(const struct kernel_config *config)
{
    const struct kernel_shared *shared = kernel_host_shared(config->host);
    struct kernel *self = xnew(struct kernel);
    *self = (struct kernel){ .config = *config,
                             .shared = shared,
                             .loop = shared->loop,
                             .deadline = timer_new(shared->loop, on_deadline, self),
                             .oom_kills = jail_oom_kills(config->jail),
                             .disk_kills = jail_disk_kills(config->jail),
                             .printed.limit = PRINTED_BYTES };
    return self;
}

void kernel_stop(struct kernel *self, const char *cause)
{
    struct error err;
    error_set(&err, ERR_CONFLICT, "%s", cause);
    finish(self, KERNEL_STOPPED, &err);
}

void kernel_destroy(struct kernel **self)
{
    struct kernel *kernel = take_ptr(self);
    if (!kernel)
        return;
    kernel->state = KERNEL_DESTROYED;
    disconnect(kernel);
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
    return self->unanswered_interrupts > 0 || (self->process && kernel_process_has_signals_on_the_way(self->process));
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

int kernel_tell(struct kernel *self, const json_t *line, int fd, struct error *err)
{
    return kernel_process_tell(self->process, line, fd, err);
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
        if (channels_send(self->channels, JMSG_CONTROL, request, &err) == 0) {
            /* Not every kernel answers. */
            self->unanswered_interrupts += spec->signal_first && spec->after_interrupt_code;
            return;
        }
    }
    kernel_process_interrupt(self->process);
}

static void on_fork_line(struct kernel *self, const char *event)
{
    if (strcmp(event, "forked") != 0 && strcmp(event, "refused") != 0)
        return;
    timer_stop(self->deadline);
    self->state = KERNEL_READY;
    self->config.events->unblocked(self->config.arg);
}

struct fork_request *kernel_fork(struct kernel *self, fork_done_fn *done, void *arg, struct error *err)
{
    if (kernel_is_ours(self)) {
        uint64_t timeout_ms = self->shared->fork_timeout_ms;
        struct fork_request *request = kernel_process_fork(self->process, timeout_ms, done, arg, err);
        if (request) {
            self->state = KERNEL_FORKING;
            timer_start(self->deadline, timeout_ms + FORK_GRACE_MS);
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

/* Starting: from the template, cold, or the stock kernel, each falling back to the next. */

static void attempt(struct kernel *self, enum kernel_origin origin);

static void close_pair(int (*fds)[2])
{
    fd_close(&(*fds)[0]);
    fd_close(&(*fds)[1]);
}

#define auto_fd_pair __attribute__((cleanup(close_pair)))

static char *printed_text(struct kernel *self)
{
    struct buffer text = { 0 };
    kernel_drain(self);
    clip_render(&self->printed, &text);
    while (text.size > 0 && text.data[text.size - 1] == '\n')
        buffer_resize(&text, text.size - 1);
    return buffer_take(&text);
}

static void start_failed(struct kernel *self, const struct error *cause)
{
    if (self->origin == ORIGIN_TEMPLATE) {
        log_info("cold_start", "cause", cause->message);
        attempt(self, ORIGIN_COLD);
        return;
    }
    auto_free char *printed = printed_text(self);
    /* A missing folder is the caller's mistake, not a missing resource. */
    enum error_kind kind = cause->kind == ERR_NOT_FOUND ? ERR_INVALID : cause->kind;
    struct error err;
    error_set_code(&err, kind, "kernel_failed", "the %s kernel did not start: %s%s%s",
                   self->config.recipe->spec.language, cause->message, printed[0] ? ". It printed: " : "", printed);
    finish(self, KERNEL_NEVER_STARTED, &err);
}

static void become_ready(struct kernel *self)
{
    kernel_drain(self);
    clip_free(&self->printed);
    cancel_start(self);
    timer_stop(self->deadline);
    self->state = KERNEL_READY;
    self->config.events->ready(self->config.arg);
}

static int ask_for_info(struct kernel *self, struct error *err)
{
    auto_jmsg struct jmsg *request = jmsg_new("kernel_info_request", HOUSEKEEPING_SESSION, NULL, NULL);
    return channels_send(self->channels, JMSG_SHELL, request, err);
}

/* A stock kernel discards output until our subscription has reached it, and only a message proves that it has. */
static void hear_while_starting(struct kernel *self, enum jmsg_channel channel, struct jmsg *message)
{
    bool answered = channel == JMSG_SHELL && jmsg_is(message, "kernel_info_reply");
    self->heard_shell |= answered;
    self->heard_iopub |= channel == JMSG_IOPUB;
    if (self->heard_shell && self->heard_iopub)
        become_ready(self);
    else if (answered)
        timer_start(self->retry, ASK_AGAIN_MS);
}

/* Our kernel serves no request before the subscription, so one whose info is known needs no handshake. */
static void on_bound(struct kernel *self)
{
    struct error err;
    if (open_channels(self, &err) < 0 || (self->origin != ORIGIN_COPY && ask_for_info(self, &err) < 0))
        start_failed(self, &err);
    else if (self->origin == ORIGIN_COPY)
        become_ready(self);
}

static void on_said(void *arg, const json_t *message)
{
    struct kernel *self = arg;
    const char *event = json_get_text(message, "event");
    const char *cause = json_get_text(message, "cause");
    if (event && self->state == KERNEL_FORKING) {
        on_fork_line(self, event);
        return;
    }
    if (self->state != KERNEL_STARTING || self->channels || !event)
        return;
    if (strcmp(event, "ready") == 0) {
        on_bound(self);
    } else if (strcmp(event, "failed") == 0 || strcmp(event, "refused") == 0) {
        struct error err;
        error_set(&err, ERR_CONFLICT, "%s", cause ? cause : "it gave no reason");
        start_failed(self, &err);
    }
}

/* The verdict is not remembered: a sandbox's own packages can bring it about, and must not slow other sandboxes. */
static void fall_back_to_stock(struct kernel *self)
{
    auto_free char *printed = printed_text(self);
    kernel_host_warn_unfit(self->config.host, self->config.recipe->spec.python, printed);
    attempt(self, ORIGIN_STOCK);
}

static void on_process_ended(void *arg, const struct process_exit *exit, const struct error *err)
{
    struct kernel *self = arg;
    if (self->state != KERNEL_STARTING) {
        on_exit_while_running(self, exit);
    } else if (!exit) {
        start_failed(self, err);
    } else if (self->origin == ORIGIN_COLD && exit->code == EXIT_UNFIT) {
        fall_back_to_stock(self);
    } else {
        struct kernel_end end = explain_exit(self, exit);
        start_failed(self, &end.cause);
    }
}

static void on_signalled(void *arg)
{
    struct kernel *self = arg;
    self->config.events->signalled(self->config.arg);
}

static const struct kernel_process_events process_events = { .said = on_said,
                                                             .ended = on_process_ended,
                                                             .signalled = on_signalled };

static int send_start_line(struct kernel *self, const int write_ends[2], struct error *err)
{
    const struct recipe *recipe = self->config.recipe;
    const struct collector_limits *limits = &self->shared->output_limits;
    json_auto_t *line =
        json_pack("{s:s, s:s, s:s, s:{s:{s:I, s:I}, s:O*}}", "op", "start", "key", self->address.key, "ipc_prefix",
                  self->address.ipc_prefix, "settings", "limits", "stream_bytes", (json_int_t)limits->stream_bytes,
                  "results_bytes", (json_int_t)limits->results_bytes, "allowed_imports", recipe->spec.allowed_imports);
    if (self->origin != ORIGIN_COPY) {
        json_object_set_new(line, "env", recipe_env(recipe));
        json_object_set_new(line, "cwd", json_text(recipe->cwd));
    }
    return kernel_process_start(self->process, line, write_ends, err);
}

static int spawn(struct kernel *self, struct kernel_process_origin *origin, struct error *err)
{
    auto_fd_pair int write_ends[2] = { -1, -1 };
    if (open_pipes(self, NULL, write_ends, err) < 0)
        return -1;
    origin->stdout_fd = write_ends[OUTPUT_STDOUT];
    origin->stderr_fd = write_ends[OUTPUT_STDERR];
    self->process = kernel_process_new(self->loop, self->config.jail, origin, err);
    if (!self->process)
        return -1;
    kernel_process_listen(self->process, &process_events, self);
    return origin->has_side_channel ? send_start_line(self, write_ends, err) : 0;
}

/* Where no program may be started, neither the workspace nor the sandbox's `env` may run code before the lock. */
static int spawn_cold(struct kernel *self, struct error *err)
{
    const struct recipe *recipe = self->config.recipe;
    auto_strings struct strings argv = { 0 }, envp = { 0 };
    strings_add(&argv, recipe->spec.python);
    if (recipe->jail.forbid_exec)
        strings_add(&argv, "-s");
    strings_add(&argv, LAUNCH_SCRIPT);
    strings_add(&argv, "kernel");
    json_auto_t *env = recipe->jail.forbid_exec ? recipe_shared_env(recipe) : recipe_env(recipe);
    env_to_strings(env, &envp);
    struct kernel_process_origin origin = {
        .argv = argv.items, .envp = envp.items, .cwd = recipe->cwd, .has_side_channel = true
    };
    return spawn(self, &origin, err);
}

static char *connection_file_path(const struct kernel *self)
{
    return xasprintf("%s/connection.json", self->folder);
}

static int spawn_stock(struct kernel *self, struct error *err)
{
    const struct recipe *recipe = self->config.recipe;
    auto_strings struct strings argv = { 0 }, envp = { 0 };
    auto_free char *path = connection_file_path(self);
    recipe_stock_argv(recipe, path, &argv);
    json_auto_t *env = recipe_env(recipe);
    env_to_strings(env, &envp);
    struct kernel_process_origin origin = { .argv = argv.items, .envp = envp.items, .cwd = recipe->cwd };
    if (spawn(self, &origin, err) < 0 || open_channels(self, err) < 0)
        return -1;
    return ask_for_info(self, err);
}

static void on_file_written(void *arg, const struct error *write_err)
{
    auto_free struct pending_file *pending = arg;
    struct kernel *self = pending->kernel;
    if (!self)
        return;
    self->pending_file = NULL;
    struct error err;
    if (write_err)
        start_failed(self, write_err);
    else if (spawn_stock(self, &err) < 0)
        start_failed(self, &err);
}

static void write_connection_file(struct kernel *self)
{
    const struct jail *jail = self->config.jail;
    struct file_root root = { self->loop, jail_root_fd(jail), jail_host_uid(jail), jail_host_gid(jail) };
    if (root.fd < 0) {
        timer_start(self->retry, AWAIT_SANDBOX_MS);
        return;
    }
    auto_free char *path = connection_file_path(self);
    auto_free char *text = kernel_address_file(&self->address);
    struct file_content file = { .path = path, .data = text, .size = strlen(text), .mode = 0600 };
    self->pending_file = xnew(struct pending_file);
    self->pending_file->kernel = self;
    files_write(&root, &file, 1, on_file_written, self->pending_file);
}

static void on_retry(void *arg)
{
    struct kernel *self = arg;
    struct error err;
    if (!self->channels)
        write_connection_file(self);
    else if (ask_for_info(self, &err) < 0)
        start_failed(self, &err);
}

/* Each attempt gets a key and a folder of its own, so that nothing left by another can be taken for it. */
static void prepare(struct kernel *self, enum kernel_origin origin)
{
    disconnect(self);
    clip_free(&self->printed);
    self->origin = origin;
    self->end = (struct kernel_end){ 0 };
    self->heard_shell = self->heard_iopub = false;
    self->retry = timer_new(self->loop, on_retry, self);
    timer_start(self->deadline, self->shared->start_timeout_ms);

    char name[17];
    random_hex(name, sizeof name);
    snprintf(self->folder, sizeof self->folder, SANDBOX_RUN "/%s", name);
    self->address = (struct kernel_address){ .first_port = 1 };
    random_hex(self->address.key, sizeof self->address.key);
    if (self->config.recipe->spec.tcp)
        self->address.first_port = kernel_host_next_ports(self->config.host);
    else
        snprintf(self->address.ipc_prefix, sizeof self->address.ipc_prefix, "%s/kernel", self->folder);
}

static void attempt(struct kernel *self, enum kernel_origin origin)
{
    prepare(self, origin);
    struct error err;
    if (origin == ORIGIN_STOCK)
        write_connection_file(self);
    else if (spawn_cold(self, &err) < 0)
        start_failed(self, &err);
}

static void launch(void *arg)
{
    struct kernel *self = arg;
    struct kernel_host *host = self->config.host;
    const struct recipe *recipe = self->config.recipe;
    bool ours = kernel_host_runs_ours(host, &recipe->spec), forks = ours && self->shared->templates;
    struct kernel_process_origin origin = { .has_side_channel = true,
                                            .template =
                                                forks ? templates_find(self->shared->templates, recipe) : NULL };
    struct error err;
    if (origin.template) {
        prepare(self, ORIGIN_TEMPLATE);
        if (spawn(self, &origin, &err) < 0)
            start_failed(self, &err);
    } else if (!forks || templates_allow_cold_start(self->shared->templates, recipe)) {
        attempt(self, ours ? ORIGIN_COLD : ORIGIN_STOCK);
    } else {
        /* The template's own deadline ends this wait. */
        if (!self->retry)
            self->retry = timer_new(self->loop, launch, self);
        timer_start(self->retry, TEMPLATE_LOOK_MS);
    }
}

struct kernel *kernel_launch(const struct kernel_config *config)
{
    struct kernel *self = allocate(config);
    launch(self);
    return self;
}

struct kernel *kernel_resume(const struct kernel_config *config, struct kernel_process *parked, struct kernel *replaced)
{
    auto_fd_pair int read_ends[2] = { -1, -1 };
    for (size_t i = 0; kernel_is_ready(replaced) && i < OUTPUT_STREAM_COUNT; i++)
        read_ends[i] = output_pipe_take_fd(replaced->pipes[i]);
    kernel_destroy(&replaced);
    struct kernel *self = allocate(config);
    prepare(self, ORIGIN_COPY);
    self->process = parked;
    kernel_process_listen(parked, &process_events, self);
    auto_fd_pair int write_ends[2] = { -1, -1 };
    struct error err;
    if (open_pipes(self, read_ends, write_ends, &err) < 0 || send_start_line(self, write_ends, &err) < 0)
        start_failed(self, &err);
    return self;
}
