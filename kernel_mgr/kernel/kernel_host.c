#include "kernel_mgr/kernel/kernel_host.h"

#include "base/install_paths.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/templates/templates.h"

#include <zmq.h>

/* Four for each kernel. Descriptors run out first. */
#define MAX_ZMQ_SOCKETS 32768
/* Below the ephemeral range. Each sandbox has its own loopback, so only its own kernels could collide. */
#define FIRST_TCP_PORT 20000
#define TCP_PORT_SETS 2000
#define PORTS_PER_KERNEL 5

struct kernel_host {
    struct kernel_shared shared;
    struct templates *templates;
    char *package_path;
    struct strings preload, unfit_pythons;
    json_t *deaths;
    unsigned tcp_kernels;
    bool stock;
};

static const struct field module_field = { .type = FIELD_STRING, .min = 1, .max = 200 };

const struct field kernel_settings[] = {
    { .name = "stock",
      .type = FIELD_BOOLEAN,
      .fallback = "false",
      .help = "Run the unmodified ipykernel. It starts slowly and cannot fork or roll back." },
    { .name = "template",
      .type = FIELD_BOOLEAN,
      .fallback = "true",
      .help = "Fork Python kernels and jobs from a warm process. With false, each starts cold." },
    { .name = "preload",
      .type = FIELD_ARRAY,
      .item = &module_field,
      .max = 100,
      .fallback = "[\"numpy\", \"pandas\", \"matplotlib.pyplot\"]",
      .help = "Modules that the template imports. Those that are not installed are skipped." },
    { .name = "stream_bytes",
      .type = FIELD_INTEGER,
      .min = 1024,
      .max = 64 << 20,
      .fallback = "1048576",
      .help = "How much of a run's or a command's stdout, and of its stderr, is kept: the head and the tail." },
    { .name = "results_bytes",
      .type = FIELD_INTEGER,
      .min = 65536,
      .max = 512 << 20,
      .fallback = "33554432",
      .help = "How much a run's results may hold together." },
    { .name = "history_bytes",
      .type = FIELD_INTEGER,
      .min = 65536,
      .max = 512 << 20,
      .fallback = "4194304",
      .help = "How much of a context's past cells and outputs is kept for its notebook." },
    { .name = "start_timeout_s",
      .type = FIELD_NUMBER,
      .min = 0.1,
      .max = 3600,
      .fallback = "60",
      .help = "How long a kernel or a template may take to start." },
    { .name = "fork_timeout_s",
      .type = FIELD_NUMBER,
      .min = 0.1,
      .max = 3600,
      .fallback = "30",
      .help = "How long a fork or a checkpoint may take. It is then given up." },
    { 0 },
};

static void read_settings(struct kernel_host *self, const json_t *settings)
{
    self->stock = json_get_bool(settings, "stock");
    const json_t *preload = json_object_get(settings, "preload");
    for (size_t i = 0; i < json_array_size(preload); i++)
        strings_add(&self->preload, json_string_value(json_array_get(preload, i)));
    self->shared.output_limits.stream_bytes = (size_t)json_get_integer(settings, "stream_bytes", 0);
    self->shared.output_limits.results_bytes = (size_t)json_get_integer(settings, "results_bytes", 0);
    self->shared.history_bytes = (size_t)json_get_integer(settings, "history_bytes", 0);
    self->shared.start_timeout_ms = (uint64_t)(json_get_number(settings, "start_timeout_s", 0) * 1000);
    self->shared.fork_timeout_ms = (uint64_t)(json_get_number(settings, "fork_timeout_s", 0) * 1000);
}

static int open_zmq(struct kernel_host *self, struct error *err)
{
    self->shared.zmq = zmq_ctx_new();
    if (!self->shared.zmq || zmq_ctx_set(self->shared.zmq, ZMQ_MAX_SOCKETS, MAX_ZMQ_SOCKETS) < 0)
        return error_errno(err, "start ZeroMQ");
    return 0;
}

struct kernel_host *kernel_host_new(uv_loop_t *loop, struct spawner *spawner, const json_t *settings, struct error *err)
{
    struct kernel_host *self = xnew(struct kernel_host);
    self->shared.loop = loop;
    self->deaths = json_object();
    read_settings(self, settings);
    self->templates =
        templates_new(loop, spawner, TEMPLATES_FOR_KERNELS, &self->preload, self->shared.start_timeout_ms);
    self->shared.templates = json_get_bool(settings, "template") ? self->templates : NULL;
    self->package_path = install_share_path("python", err);
    if (!self->package_path || open_zmq(self, err) < 0)
        kernel_host_destroy(&self);
    return self;
}

void kernel_host_destroy(struct kernel_host **self)
{
    struct kernel_host *host = take_ptr(self);
    if (!host)
        return;
    templates_destroy(&host->templates);
    while (host->shared.zmq && zmq_ctx_term(host->shared.zmq) < 0 && errno == EINTR)
        continue;
    free(host->package_path);
    json_decref(host->deaths);
    strings_free(&host->unfit_pythons);
    strings_free(&host->preload);
    free(host);
}

void kernel_host_warm(struct kernel_host *self, const struct kernel_spec *spec, const struct jail_spec *jail_spec,
                      void (*done)(void *arg), void *arg)
{
    struct recipe recipe;
    recipe_init(&recipe, spec, jail_spec, NULL, NULL);
    bool has_template = self->shared.templates && kernel_host_runs_ours(self, spec);
    templates_await(self->templates, has_template ? &recipe : NULL, done, arg);
    recipe_free(&recipe);
}

struct jail_mount kernel_host_package_mount(const struct kernel_host *self)
{
    return (struct jail_mount){ .host_path = self->package_path, .inside_path = PACKAGE_FOLDER };
}

json_t *kernel_host_deaths(const struct kernel_host *self)
{
    return json_copy(self->deaths);
}

void kernel_host_count_death(struct kernel_host *self, const char *cause)
{
    json_object_set_new(self->deaths, cause, json_integer(json_get_integer(self->deaths, cause, 0) + 1));
}

bool kernel_host_runs_ours(const struct kernel_host *self, const struct kernel_spec *spec)
{
    return spec->python && !self->stock;
}

void kernel_host_warn_unfit(struct kernel_host *self, const char *python, const char *reason)
{
    if (strings_contain(&self->unfit_pythons, python))
        return;
    strings_add(&self->unfit_pythons, python);
    log_warning("stock_kernel", "python", python, "cause", reason, "effect",
                "kernels start slowly and cannot fork or roll back");
}

const struct kernel_shared *kernel_host_shared(const struct kernel_host *self)
{
    return &self->shared;
}

uint16_t kernel_host_next_ports(struct kernel_host *self)
{
    return (uint16_t)(FIRST_TCP_PORT + self->tcp_kernels++ % TCP_PORT_SETS * PORTS_PER_KERNEL);
}
