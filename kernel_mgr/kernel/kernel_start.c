#include "base/crypto.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/kernel/kernel_internals.h"
#include "sandbox/files/files.h"

#include <stdio.h>
#include <string.h>

/* Below the ephemeral range. Each sandbox has its own loopback, so only its own kernels could collide. */
#define TEMPLATE_LOOK_MS 25
#define FIRST_TCP_PORT 20000
#define TCP_PORT_SETS 2000
#define PORTS_PER_KERNEL 5
#define AWAIT_SANDBOX_MS 1
#define ASK_AGAIN_MS 10

/* A write that may outlast its kernel. */
struct pending_file {
    struct kernel *kernel;
};

static void attempt(struct kernel *self, enum kernel_origin origin);

static void close_pair(int (*fds)[2])
{
    fd_close(&(*fds)[0]);
    fd_close(&(*fds)[1]);
}

#define auto_fd_pair __attribute__((cleanup(close_pair)))

void kernel_start_cancel(struct kernel *self)
{
    timer_destroy(&self->retry);
    if (self->pending_file)
        take_ptr(&self->pending_file)->kernel = NULL;
}

static char *printed_text(struct kernel *self)
{
    struct buffer text = { 0 };
    kernel_drain(self);
    clip_render(&self->printed, &text);
    while (text.size > 0 && text.data[text.size - 1] == '\n')
        buffer_resize(&text, text.size - 1);
    return buffer_take(&text);
}

void kernel_start_failed(struct kernel *self, const struct error *cause)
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
    kernel_finish(self, KERNEL_NEVER_STARTED, &err);
}

static void become_ready(struct kernel *self)
{
    kernel_drain(self);
    clip_free(&self->printed);
    kernel_start_cancel(self);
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
void kernel_start_hear(struct kernel *self, enum jmsg_channel channel, struct jmsg *message)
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
    if (kernel_open_channels(self, &err) < 0 || (self->origin != ORIGIN_COPY && ask_for_info(self, &err) < 0))
        kernel_start_failed(self, &err);
    else if (self->origin == ORIGIN_COPY)
        become_ready(self);
}

static void on_said(void *arg, const json_t *message)
{
    struct kernel *self = arg;
    const char *event = json_get_text(message, "event");
    const char *cause = json_get_text(message, "cause");
    if (event && self->state == KERNEL_FORKING) {
        kernel_on_fork_line(self, event, message);
        return;
    }
    if (self->state != KERNEL_STARTING || self->channels || !event)
        return;
    if (strcmp(event, "ready") == 0) {
        on_bound(self);
    } else if (strcmp(event, "failed") == 0 || strcmp(event, "refused") == 0) {
        struct error err;
        error_set(&err, ERR_CONFLICT, "%s", cause ? cause : "it gave no reason");
        kernel_start_failed(self, &err);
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
        kernel_on_exit(self, exit);
    } else if (!exit) {
        kernel_start_failed(self, err);
    } else if (self->origin == ORIGIN_COLD && exit->code == EXIT_UNFIT) {
        fall_back_to_stock(self);
    } else {
        struct kernel_end end = kernel_explain_exit(self, exit);
        kernel_start_failed(self, &end.cause);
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
    const struct collector_limits *limits = &self->config.host->output_limits;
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
    if (kernel_open_pipes(self, NULL, write_ends, err) < 0)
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
    if (spawn(self, &origin, err) < 0 || kernel_open_channels(self, err) < 0)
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
        kernel_start_failed(self, write_err);
    else if (spawn_stock(self, &err) < 0)
        kernel_start_failed(self, &err);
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
        kernel_start_failed(self, &err);
}

/* Each attempt gets a key and a folder of its own, so that nothing left by another can be taken for it. */
static void prepare(struct kernel *self, enum kernel_origin origin)
{
    kernel_disconnect(self);
    clip_free(&self->printed);
    self->origin = origin;
    self->end = (struct kernel_end){ 0 };
    self->heard_shell = self->heard_iopub = false;
    self->retry = timer_new(self->loop, on_retry, self);
    timer_start(self->deadline, self->config.host->start_timeout_ms);

    char name[17];
    random_hex(name, sizeof name);
    snprintf(self->folder, sizeof self->folder, SANDBOX_RUN "/%s", name);
    self->address = (struct kernel_address){ .first_port = 1 };
    random_hex(self->address.key, sizeof self->address.key);
    if (self->config.recipe->spec.tcp)
        self->address.first_port =
            (uint16_t)(FIRST_TCP_PORT + self->config.host->tcp_kernels++ % TCP_PORT_SETS * PORTS_PER_KERNEL);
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
        kernel_start_failed(self, &err);
}

static void launch(void *arg)
{
    struct kernel *self = arg;
    struct kernel_host *host = self->config.host;
    const struct recipe *recipe = self->config.recipe;
    bool ours = kernel_host_runs_ours(host, &recipe->spec), forks = ours && host->use_templates;
    struct kernel_process_origin origin = { .has_side_channel = true,
                                            .template = forks ? templates_find(host->templates, recipe) : NULL };
    struct error err;
    if (origin.template) {
        prepare(self, ORIGIN_TEMPLATE);
        if (spawn(self, &origin, &err) < 0)
            kernel_start_failed(self, &err);
    } else if (!forks || templates_allow_cold_start(host->templates, recipe)) {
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
    struct kernel *self = kernel_allocate(config);
    launch(self);
    return self;
}

struct kernel *kernel_resume(const struct kernel_config *config, struct kernel_process *parked, struct kernel *replaced)
{
    auto_fd_pair int read_ends[2] = { -1, -1 };
    for (size_t i = 0; kernel_is_ready(replaced) && i < OUTPUT_STREAM_COUNT; i++)
        read_ends[i] = output_pipe_take_fd(replaced->pipes[i]);
    kernel_destroy(&replaced);
    struct kernel *self = kernel_allocate(config);
    prepare(self, ORIGIN_COPY);
    self->process = parked;
    kernel_process_listen(parked, &process_events, self);
    auto_fd_pair int write_ends[2] = { -1, -1 };
    struct error err;
    if (kernel_open_pipes(self, read_ends, write_ends, &err) < 0 || send_start_line(self, write_ends, &err) < 0)
        kernel_start_failed(self, &err);
    return self;
}
