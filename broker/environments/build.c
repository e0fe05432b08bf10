#include "broker/environments/build.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/broker.h"
#include "broker/environments/folders.h"
#include "broker/environments/order.h"
#include "sandbox/client/process.h"
#include "sandbox/egress/egress.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_REPORT_BYTES (4 << 20)
#define MAX_PROCESSES 2048

struct build {
    const struct broker *broker;
    const char *root, *name;
    char id[ENVIRONMENT_ID_SIZE];
    json_t *args, *settings;
    const struct build_events *events;
    void *arg;

    /* The thread pool's, before the jail is made and after it is gone. */
    struct order order;
    int lock, report;
    struct error failure;

    const char *cancelled;
    struct timer *deadline;
    struct jail *jail;
    struct jail_request *listening;
    struct egress *egress;
    struct process *builder;
    int output;
    struct watch *output_watch;
    struct utf8_decoder decoder;
};

static bool has_failed(const struct build *self)
{
    return self->failure.kind != ERR_NONE;
}

/* Ending it. */

/* The builder reports {error} or the environment's contents. Strangers' code has run beside it, so it is checked. */
static int publish(const struct build *self, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    lseek(self->report, 0, SEEK_SET);
    json_auto_t *report = fd_read_all(self->report, MAX_REPORT_BYTES, &text, err) < 0
                              ? NULL
                              : json_parse_request(text.data, text.size, err);
    if (json_get_text(report, "error"))
        return error_set(err, ERR_INVALID, "%s", json_get_text(report, "error"));
    if (!report || schema_check(environment_contents_fields, report, NULL, err) < 0)
        return error_wrap(err, "the builder's report");
    return environment_folder_publish(self->root, self->name, self->id, self->order.kind, report, err);
}

static void settle_folder(void *arg)
{
    struct build *self = arg;
    struct error err;
    if (!has_failed(self) && publish(self, &err) < 0)
        self->failure = err;
    if (has_failed(self) && self->lock >= 0)
        environment_folder_discard(self->root, self->name);
    fd_close(&self->lock);
}

static void on_settled(void *arg)
{
    auto_free struct build *self = arg;
    self->events->ended(self->arg, has_failed(self) ? &self->failure : NULL);
    fd_close(&self->report);
    order_free(&self->order);
    json_decref(self->args);
    json_decref(self->settings);
}

static void on_jail_gone(void *arg)
{
    struct build *self = arg;
    pool_run(self->broker->loop, settle_folder, on_settled, self);
}

static void read_output(void *arg, int events)
{
    (void)events;
    struct build *self = arg;
    char chunk[1 << 16]; /* A whole pipe. */
    ssize_t size = read(self->output, chunk, sizeof chunk);
    if (size == 0)
        watch_destroy(&self->output_watch);
    if (size <= 0)
        return;
    auto_buffer struct buffer text = { 0 };
    utf8_decoder_feed(&self->decoder, &text, chunk, (size_t)size);
    self->events->said(self->arg, buffer_text(&text), text.size);
}

/* `failure` is NULL if the builder has finished. The folder is touched only once no process can write to it. */
static void stop(struct build *self, const struct error *failure)
{
    if (failure)
        self->failure = *failure;
    timer_destroy(&self->deadline);
    watch_destroy(&self->output_watch);
    fd_close(&self->output);
    process_destroy(&self->builder);
    jail_request_cancel(&self->listening);
    egress_destroy(&self->egress);
    if (self->jail)
        jail_destroy_then(&self->jail, on_jail_gone, self);
    else
        on_jail_gone(self);
}

static void on_failed(void *arg, const struct error *err)
{
    stop(arg, err);
}

static void on_exited(void *arg, const struct process_exit *exit)
{
    struct build *self = arg;
    struct error err;
    read_output(self, UV_READABLE);
    if (jail_disk_kills(self->jail) > 0)
        error_set(&err, ERR_INVALID, "it needs more than environments.disk_mb (%" PRId64 ")",
                  json_get_integer(self->settings, "disk_mb", 0));
    else if (jail_oom_kills(self->jail) > 0)
        error_set(&err, ERR_INVALID, "it needs more than environments.memory_mb (%" PRId64 ")",
                  json_get_integer(self->settings, "memory_mb", 0));
    else if (exit->code != 0)
        error_set(&err, ERR_INTERNAL, "the builder crashed, or was killed");
    else
        err.kind = ERR_NONE;
    stop(self, err.kind == ERR_NONE ? NULL : &err);
}

static void on_jail_ended(void *arg, enum jail_end cause, const struct error *err)
{
    (void)cause;
    stop(arg, err);
}

static void on_deadline(void *arg)
{
    struct build *self = arg;
    struct error err;
    if (self->cancelled)
        error_set(&err, ERR_CONFLICT, "%s", self->cancelled);
    else
        error_set(&err, ERR_INVALID, "it took longer than environments.timeout_s (%g)",
                  json_get_number(self->settings, "timeout_s", 0));
    stop(self, &err);
}

void build_cancel(struct build *self, const char *why)
{
    self->cancelled = why;
    if (self->deadline)
        timer_start(self->deadline, 0);
}

/* Starting it. */

static void on_connection_refused(void *arg, const char *notice)
{
    struct build *self = arg;
    json_auto_t *line = json_textf("%s (The setting environments.network decides for builds.)\n", notice);
    self->events->said(self->arg, json_string_value(line), json_string_length(line));
}

static void on_listening(void *arg, int fd, const struct error *err)
{
    struct build *self = arg;
    self->listening = NULL;
    if (fd < 0)
        stop(self, err);
    else
        self->egress = egress_new(fd, &(struct egress_config){ .loop = self->broker->loop,
                                                               .gateway = self->broker->gateway,
                                                               .network = self->order.network,
                                                               .sandbox_id = self->name,
                                                               .refused = on_connection_refused,
                                                               .arg = self });
}

static int start_jail(struct build *self, struct error *err)
{
    static const struct jail_events events = { .ended = on_jail_ended };
    auto_free char *folder = xasprintf("%s/%s/%s", self->root, self->name, self->id);
    struct jail_spec spec = { .limits = { .memory_mb = json_get_integer(self->settings, "memory_mb", 0),
                                          .cpus = uv_available_parallelism(),
                                          .processes = MAX_PROCESSES,
                                          .disk_mb = json_get_integer(self->settings, "disk_mb", 0) },
                              .workspace_folder = folder,
                              .builds_environment = true };
    auto_free struct jail_mount *mounts = order_mounts(&self->order, &spec.mount_count);
    spec.mounts = mounts;
    if (!(self->jail = jail_new(self->broker->spawner, &spec, &events, self, err)))
        return -1;
    return (self->listening = jail_listen(self->jail, EGRESS_PORT, on_listening, self, err)) ? 0 : -1;
}

static int start_builder(struct build *self, struct error *err)
{
    static const struct process_events events = { .failed = on_failed, .exited = on_exited };
    auto_fd int input = memfd_create("order", MFD_CLOEXEC);
    self->report = memfd_create("report", MFD_CLOEXEC);
    if (input < 0 || self->report < 0 || json_dumpfd(self->order.input, input, 0) < 0 || lseek(input, 0, SEEK_SET) < 0)
        return error_errno(err, "pass the order to the builder");
    int ends[2];
    if (jail_pipe(self->jail, ends, err) < 0)
        return -1;
    auto_fd int writer = ends[1];
    self->output = ends[0];
    self->output_watch = watch_new(self->broker->loop, self->output, read_output, self);
    watch_set(self->output_watch, UV_READABLE);
    struct process_spec spec = { .argv = self->order.argv.items,
                                 .envp = self->order.envp.items,
                                 .fds = { input, self->report, writer },
                                 .fd_count = 3 };
    return (self->builder = process_spawn(self->jail, &spec, &events, self, err)) ? 0 : -1;
}

static void prepare(void *arg)
{
    struct build *self = arg;
    struct error err;
    if (order_prepare(&self->order, self->args, self->settings, &err) < 0 ||
        (self->lock = environment_folder_claim(self->root, self->name, self->id, &err)) < 0)
        self->failure = err;
}

static void on_prepared(void *arg)
{
    struct build *self = arg;
    if (has_failed(self)) {
        stop(self, NULL);
        return;
    }
    self->deadline = timer_new(self->broker->loop, on_deadline, self);
    timer_start(self->deadline,
                self->cancelled ? 0 : (uint64_t)(json_get_number(self->settings, "timeout_s", 0) * 1000));
    self->events->accepted(self->arg);
    struct error err;
    if (start_jail(self, &err) < 0 || start_builder(self, &err) < 0)
        stop(self, &err);
}

struct build *build_start(const struct broker *broker, const char *root, const json_t *args,
                          const struct build_events *events, void *arg)
{
    struct build *self = xnew(struct build);
    *self = (struct build){ .broker = broker,
                            .root = root,
                            .args = json_deep_copy(args),
                            .settings = json_deep_copy(json_object_get(broker->config, "environments")),
                            .events = events,
                            .arg = arg,
                            .lock = -1,
                            .report = -1,
                            .output = -1 };
    self->name = json_get_text(self->args, "name");
    random_hex(self->id, sizeof self->id);
    pool_run(broker->loop, prepare, on_prepared, self);
    return self;
}
