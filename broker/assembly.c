#include "broker/assembly.h"

#include "base/budget.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/access/sessions.h"
#include "broker/activity/feed.h"
#include "broker/activity/trends.h"
#include "broker/audit/audit.h"
#include "broker/calls/calls.h"
#include "broker/calls/key_guard.h"
#include "broker/calls/operation.h"
#include "broker/config.h"
#include "broker/environments/builds.h"
#include "broker/environments/environments.h"
#include "broker/gauges.h"
#include "broker/jobs/jobs.h"
#include "broker/languages/languages.h"
#include "broker/mcp_client/servers.h"
#include "broker/metrics/metrics.h"
#include "broker/reload.h"
#include "broker/sandboxes/meter.h"
#include "broker/sandboxes/registry.h"
#include "broker/snapshots/snapshots.h"
#include "broker/store/store.h"
#include "broker/store/tenure.h"
#include "broker/workspaces/workspaces.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "sandbox/changes/watcher.h"
#include "sandbox/client/spawner.h"
#include "sandbox/egress/gateway.h"
#include "sandbox/egress/network.h"

#include <signal.h>
#include <string.h>

#define DRAIN_CHECK_MS 10
/* How long calls get to give their answers once their sandboxes have been ended. */
#define LAST_ANSWERS_MS 3000
/* Each has a template, which takes memory and CPU. The others get theirs on first use. */
#define WARMED_ENVIRONMENTS 4
/* The least that saves get, when running calls have used up drain_s. */
#define LAST_SAVES_MS 10000
#define SHUTDOWN "the broker was shut down"

enum drain_step { DRAIN_WAITING, DRAIN_SAVING, DRAIN_ENDING };

struct assembly {
    struct broker broker;
    struct tenure *tenure;
    struct timer *timer;
    struct broker_options options;
    struct reload_source source;
    enum drain_step step;
    uint64_t step_ends_ms;
    event_fn *drained;
    void *drained_arg;
};

static json_t *section(const struct broker *self, const char *name)
{
    return json_object_get(self->config, name);
}

/* The member `name` of `parent`; if there is none, `empty` (stolen) is put there first. */
static json_t *member(json_t *parent, const char *name, json_t *empty)
{
    if (json_object_get(parent, name))
        json_decref(empty);
    else
        json_object_set_new(parent, name, empty);
    return json_object_get(parent, name);
}

static int add_mount_flag(json_t *profile, const char *flag, struct error *err)
{
    const char *inside = access(flag, F_OK) == 0 ? NULL : strstr(flag, ":/");
    auto_free char *given = inside ? xmemdup(flag, (size_t)(inside - flag)) : xstrdup(flag);
    auto_free char *host = realpath(given, NULL);
    if (!host)
        return error_set(err, ERR_INVALID, "--mount %s: %s", given, strerror(errno));
    const char *shown_at = inside ? inside + 1 : *given == '/' ? given : host;
    return json_array_append_new(member(profile, "mounts", json_array()),
                                 json_pack("{so so}", "host", json_text(host), "inside", json_text(shown_at)));
}

static int apply_options(json_t *config, const struct broker_options *options, struct error *err)
{
    const char *const overrides[][2] = { { "state_dir", options->state_dir },
                                         { "listen", options->listen },
                                         { "python", options->python },
                                         { "node", getenv("CELLBLOCK_NODE") } };
    for (size_t i = 0; i < COUNT_OF(overrides); i++) {
        if (overrides[i][1])
            json_object_set_new(config, overrides[i][0], json_text(overrides[i][1]));
    }
    if (options->ignores_profiles)
        json_object_clear(json_object_get(config, "profiles"));
    json_t *standard = member(json_object_get(config, "profiles"), "standard", json_object());
    if (options->python && options->environment)
        return error_set(err, ERR_INVALID, "give --python or --environment, not both");
    if (options->python || options->environment) {
        json_object_del(standard, "python");
        json_object_del(standard, "environment");
    }
    if (options->environment)
        json_object_set_new(standard, "environment", json_text(options->environment));
    for (const char *const *mount = options->mounts; mount && *mount; mount++) {
        if (add_mount_flag(standard, *mount, err) < 0)
            return -1;
    }
    for (const char *const *host = options->allowed_hosts; host && *host; host++)
        json_array_append_new(member(member(standard, "network", json_object()), "allow", json_array()),
                              json_text(*host));
    if (options->mcp_config) {
        json_t *servers = mcp_servers_from_file(options->mcp_config, err);
        if (!servers) {
            err->kind = ERR_INVALID;
            return error_wrap(err, "--mcp-config %s", options->mcp_config);
        }
        json_object_update_new(member(standard, "mcp_servers", json_object()), servers);
    }
    if (options->mode == BROKER_ONE_OFF)
        json_object_set_new(json_object_get(config, "kernel"), "template", json_false());
    if (json_get_bool(json_object_get(config, "handover"), "enabled") &&
        strcmp(json_get_text(config, "drain_waits_for"), "calls") != 0)
        return error_set(
            err, ERR_INVALID,
            "drain_waits_for: must be \"calls\" with handover.enabled, since no request reaches a stopping server");
    return config_recheck(config, err);
}

static json_t *load_config(const struct reload_source *source, struct error *err)
{
    const struct assembly *assembly = container_of((struct reload_source *)source, struct assembly, source);
    json_auto_t *config = config_load(source->path, err);
    return config && apply_options(config, &assembly->options, err) == 0 ? take_ptr(&config) : NULL;
}

static void reload(struct broker *self, broker_reloaded_fn *done, void *arg)
{
    reload_begin(self, &container_of(self, struct assembly, broker)->source, done, arg);
}

static bool operation_exists(void *arg, const char *name)
{
    (void)arg;
    const struct operation *operation = operation_named(name);
    return operation && !(operation->flags & OP_INTERNAL);
}

static bool profile_exists(void *arg, const char *name)
{
    return profiles_exist(((struct broker *)arg)->profiles, name);
}

static void on_key_revoked(void *arg, struct principal *principal)
{
    struct broker *self = arg;
    registry_end_all(self->registry, principal, "key_revoked", "its key was revoked");
    /* Its jobs, and what an admin's key does in others' sandboxes. */
    calls_cancel_all(self->calls, principal);
    snapshots_delete_key(self->snapshots, principal->key_id);
}

/* No sandbox can be made without it, so the broker stops as it would for SIGTERM, for its supervisor to restart. */
static void on_spawner_died(void *arg)
{
    ((struct broker *)arg)->broken = true;
    log_error("spawner_died", "action", "shutting down");
    raise(SIGTERM);
}

static char *state_folder_of(const struct broker *self)
{
    const char *given = json_get_text(self->config, "state_dir");
    return given ? xstrdup(given) : store_default_folder();
}

static int read_config(struct assembly *assembly, struct error *err)
{
    struct broker *self = &assembly->broker;
    json_decref(self->config);
    if (!(self->config = load_config(&assembly->source, err)))
        return -1;
    config_set_log_level(self->config, assembly->options.mode == BROKER_SERVE ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING);
    return 0;
}

/* Before anything is read from the folder, which may change while this waits. */
static int take_state_folder(struct assembly *assembly, struct error *err)
{
    struct broker *self = &assembly->broker;
    auto_free char *folder = state_folder_of(self);
    json_auto_t *handover = json_incref(section(self, "handover"));
    if (!(assembly->tenure = tenure_new(folder, handover, err)))
        return -1;
    if (!tenure_was_waited_for(assembly->tenure))
        return 0;
    /* The other server may have reloaded the file meanwhile, and a key that it dropped must not come back. */
    if (read_config(assembly, err) < 0)
        return -1;
    auto_free char *named_now = state_folder_of(self);
    if (strcmp(folder, named_now) != 0 || !json_equal(handover, section(self, "handover")))
        return error_set(err, ERR_CONFLICT, "state_dir or handover changed while this server stood by: start it again");
    return 0;
}

static int build_sandboxing(struct broker *self, struct error *err)
{
    auto_free char *state_folder = state_folder_of(self);
    bool built = (self->spawner = spawner_new(self->loop, section(self, "confinement"), on_spawner_died, self, err)) &&
                 (self->gateway = gateway_new(section(self, "egress"), err)) &&
                 (self->languages = languages_new(section(self, "languages"), err)) &&
                 (self->environments = environments_new(self->loop, self->languages, state_folder)) &&
                 (self->kernels = kernel_host_new(self->loop, self->spawner, section(self, "kernel"), err)) &&
                 (self->profiles = profiles_new(self, err));
    return built ? 0 : -1;
}

/* A crash may have come between revoking a key and removing its data. */
static void tidy_saved_data(struct broker *self)
{
    json_auto_t *keys = keys_list(self->access, true);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        if (json_get_text(json_array_get(keys, i), "revoked_at"))
            snapshots_delete_key(self->snapshots, json_get_text(json_array_get(keys, i), "key_id"));
    }
    snapshots_keep_swept(self->snapshots);
}

static int build_state(struct broker *self, enum broker_mode mode, struct error *err)
{
    const char *folder = json_get_text(self->config, "state_dir");
    self->store = mode == BROKER_SERVE ? store_open(self->loop, folder, err) : store_open_temporary(self->loop, folder);
    if (!self->store ||
        (mode == BROKER_SERVE && config_check_state_is_hidden(self->config, store_folder(self->store), err) < 0))
        return -1;
    struct access_options access = { .loop = self->loop,
                                     .store = self->store,
                                     .settings = section(self, "access"),
                                     .names = { operation_exists, profile_exists, self },
                                     .revoked = on_key_revoked,
                                     .arg = self };
    self->workspaces = workspaces_new(self->loop, store_folder(self->store), section(self, "workspaces"));
    self->snapshots = snapshots_new(self->loop, store_folder(self->store), section(self, "snapshots"));
    bool built = (self->access = access_new(&access, err)) &&
                 (self->sessions = sessions_new(self->store, self->access, err)) &&
                 (self->audit = audit_new(self->loop, self->store, section(self, "audit"), err));
    if (!built || mode != BROKER_SERVE)
        return built ? 0 : -1;
    tidy_saved_data(self);
    auto_notices struct notices notices = { 0 };
    keys_note_missing_profiles(self->access, &notices);
    for (size_t i = 0; i < notices.count; i++)
        log_warning("key_profile_missing", "notice", json_string_value(notices.items[i].sentence));
    return 0;
}

static void warm_environment(struct broker *self, const char *name)
{
    struct error err;
    const struct profile *profile = profiles_resolve(self->profiles, NULL, NULL, name, &err);
    if (!self->draining &&
        (!profile || (profile->environment->has_kernel && profile_warm(profile, self, NULL, NULL, &err) < 0)))
        log_warning("environment_unusable", "name", name, "cause", err.message);
}

static void prepare_environments(struct broker *self)
{
    const char *root = environments_root(self->environments);
    environment_folders_sweep(root);
    json_auto_t *names = environment_folders_list(root);
    for (size_t i = 0; i < json_array_size(names) && i < WARMED_ENVIRONMENTS; i++)
        warm_environment(self, json_string_value(json_array_get(names, i)));
}

/* Now, so that the loop does not stop for it later. */
static void load_roots_if_needed(struct broker *self)
{
    const struct profile *profile = NULL;
    for (size_t i = 0; (profile = profiles_at(self->profiles, i)); i++) {
        if (egress_wanted(profile->network))
            gateway_load_roots(self->gateway);
    }
}

static int build_core(struct broker *self, const struct broker_options *options, struct error *err)
{
    json_auto_t *default_args = options->mode == BROKER_SERVE ? json_object() : json_pack("{si}", "idle_s", 0);
    if (options->workspace) {
        json_object_set_new(default_args, "workspace", json_text(options->workspace));
        if (check_workspace_name(json_object_get(default_args, "workspace"), err) < 0)
            return error_wrap(err, "--workspace");
    }
    if (options->mode == BROKER_ONE_OFF || (options->mode == BROKER_MCP && !options->workspace))
        json_object_set_new(default_args, "durable", json_false());
    if (options->mode == BROKER_SERVE)
        load_roots_if_needed(self);
    self->budget = budget_new(self->loop, (size_t)json_get_integer(section(self, "http"), "max_buffered_bytes", 0));
    self->metrics = metrics_new(broker_gauges);
    self->loop->data = &self->share;
    self->feed = feed_new();
    self->trends = trends_new(clock_unix_us() / 1000000);
    approvals_report_to(access_approvals(self->access), self->feed);
    self->file_watcher = file_watcher_new(self->loop);
    self->registry = registry_new(self, default_args);
    self->meter = options->mode == BROKER_SERVE ? meter_new(self) : NULL;
    self->calls = calls_new(self);
    self->key_guard = key_guard_new(self, calls_cancel_code);
    self->mcp_servers = mcp_servers_new(self->loop);
    self->jobs = jobs_new(self, options->mode != BROKER_ONE_OFF,
                          options->mode == BROKER_SERVE ? store_folder(self->store) : NULL);
    self->builds = builds_new(self, warm_environment);
    if (options->mode == BROKER_SERVE)
        prepare_environments(self);
    if (options->mode == BROKER_SERVE &&
        (calls_recall(self->calls, err) < 0 || registry_recall(self->registry, err) < 0))
        return -1;
    size_t pool_size = (size_t)json_get_integer(section(self, "sandboxes"), "pool", 0);
    if (options->mode == BROKER_SERVE)
        registry_warm(self->registry, pool_size);
    else if (options->mode == BROKER_MCP)
        registry_warm(self->registry, pool_size > 0 && !options->workspace);
    return 0;
}

static void on_drain_check(void *arg);

struct broker *broker_new(uv_loop_t *loop, const struct broker_options *options, struct error *err)
{
    struct assembly *assembly = xnew(struct assembly);
    struct broker *self = &assembly->broker;
    self->loop = loop;
    assembly->options = *options;
    assembly->source = (struct reload_source){ .path = options->config_path, .load = load_config };
    self->reload = options->mode == BROKER_SERVE ? reload : NULL;
    assembly->timer = timer_new(loop, on_drain_check, assembly);
    if (read_config(assembly, err) < 0 || (options->mode == BROKER_SERVE && take_state_folder(assembly, err) < 0) ||
        build_sandboxing(self, err) < 0 || build_state(self, options->mode, err) < 0 ||
        build_core(self, options, err) < 0)
        broker_destroy(&self);
    return self;
}

static bool waits_for_sandboxes(const struct broker *self)
{
    return !self->broken && strcmp(json_get_text(self->config, "drain_waits_for"), "sandboxes") == 0;
}

static void end_all_work(struct broker *self)
{
    self->draining = true;
    calls_refuse_code(self->calls);
    access_close_approvals(self->access);
    registry_empty_pool(self->registry);
    registry_set_all_aside(self->registry, SHUTDOWN);
    calls_cancel_all(self->calls, NULL);
}

static bool step_is_done(struct assembly *assembly)
{
    struct broker *self = &assembly->broker;
    if (assembly->step == DRAIN_ENDING)
        return calls_count(self->calls) == 0;
    if (assembly->step == DRAIN_WAITING && waits_for_sandboxes(self))
        return calls_awaited(self->calls) == 0 && registry_count(self->registry) == 0;
    /* Sandboxes are saved while others' calls are still running. */
    bool all_saved = self->broken || registry_flush(self->registry);
    return assembly->step == DRAIN_SAVING ? all_saved : calls_awaited(self->calls) == 0;
}

static void on_drain_check(void *arg)
{
    struct assembly *assembly = arg;
    struct broker *self = &assembly->broker;
    uint64_t now_ms = clock_monotonic_ms();
    if (!step_is_done(assembly) && now_ms < assembly->step_ends_ms) {
        timer_start(assembly->timer, DRAIN_CHECK_MS);
    } else if (assembly->step == DRAIN_WAITING) {
        assembly->step = DRAIN_SAVING;
        if (assembly->step_ends_ms < now_ms + LAST_SAVES_MS)
            assembly->step_ends_ms = now_ms + LAST_SAVES_MS;
        calls_refuse_code(self->calls);
        timer_start(assembly->timer, 0);
    } else if (assembly->step == DRAIN_SAVING) {
        assembly->step = DRAIN_ENDING;
        assembly->step_ends_ms = now_ms + LAST_ANSWERS_MS;
        end_all_work(self);
        timer_start(assembly->timer, 0);
    } else {
        assembly->drained(assembly->drained_arg);
    }
}

void broker_drain(struct broker *self, event_fn *drained, void *arg)
{
    struct assembly *assembly = container_of(self, struct assembly, broker);
    if (self->draining)
        return;
    self->draining = true;
    registry_empty_pool(self->registry);
    if (!waits_for_sandboxes(self)) {
        calls_refuse_code(self->calls);
        access_close_approvals(self->access);
    }
    assembly->drained = drained;
    assembly->drained_arg = arg;
    assembly->step_ends_ms = clock_monotonic_ms() + (uint64_t)(json_get_number(self->config, "drain_s", 0) * 1000);
    timer_start(assembly->timer, 0);
}

static void on_wake(void *arg)
{
    (void)arg;
}

/* Runs the loop until every call has ended, and the callbacks that were already due have run. */
static void finish_calls(struct broker *self)
{
    struct timer *wake = timer_new(self->loop, on_wake, NULL);
    uint64_t ends_ms = clock_monotonic_ms() + LAST_ANSWERS_MS;
    while (calls_count(self->calls) > 0 && clock_monotonic_ms() < ends_ms) {
        timer_start(wake, DRAIN_CHECK_MS);
        uv_run(self->loop, UV_RUN_ONCE);
    }
    timer_destroy(&wake);
    uv_run(self->loop, UV_RUN_NOWAIT);
}

/* An `mcp` process is never drained: its client just leaves. */
static void finish_saves(struct broker *self)
{
    struct timer *wake = timer_new(self->loop, on_wake, NULL);
    uint64_t ends_ms = clock_monotonic_ms() + LAST_SAVES_MS;
    self->draining = true;
    while (!registry_flush(self->registry) && clock_monotonic_ms() < ends_ms) {
        timer_start(wake, DRAIN_CHECK_MS);
        uv_run(self->loop, UV_RUN_ONCE);
    }
    timer_destroy(&wake);
}

void broker_destroy(struct broker **pointer)
{
    struct broker *self = take_ptr(pointer);
    if (!self)
        return;
    struct assembly *assembly = container_of(self, struct assembly, broker);
    timer_destroy(&assembly->timer);
    meter_destroy(&self->meter);
    if (self->calls) {
        if (assembly->options.mode == BROKER_MCP)
            finish_saves(self);
        end_all_work(self);
        builds_destroy(&self->builds);
        finish_calls(self);
        jobs_destroy(&self->jobs);
    }
    kernel_host_destroy(&self->kernels);
    spawner_destroy(&self->spawner);
    if (self->calls)
        finish_calls(self);
    key_guard_destroy(&self->key_guard);
    snapshots_destroy(&self->snapshots);
    audit_destroy(&self->audit);
    sessions_destroy(&self->sessions);
    access_destroy(&self->access);
    store_destroy(&self->store);
    workspaces_destroy(&self->workspaces);
    calls_destroy(&self->calls);
    mcp_servers_destroy(&self->mcp_servers);
    registry_destroy(&self->registry);
    file_watcher_destroy(&self->file_watcher);
    profiles_destroy(&self->profiles);
    gateway_destroy(&self->gateway);
    environments_destroy(&self->environments);
    languages_destroy(&self->languages);
    budget_destroy(&self->budget);
    self->loop->data = NULL;
    metrics_destroy(&self->metrics);
    trends_destroy(&self->trends);
    feed_destroy(&self->feed);
    json_decref(self->config);
    tenure_destroy(&assembly->tenure);
    free(assembly);
}
