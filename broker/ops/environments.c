/* environments.c: building, reading and deleting environments. */
#include "broker/environments/environments.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/calls/handler.h"
#include "broker/environments/builds.h"
#include "broker/jobs/jobs.h"
#include "broker/ops/resources.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/templates/templates.h"

#include <string.h>

/* A call's work on the thread pool, and what it waits for before that. */
struct inquiry {
    struct call *call;
    const char *root, *name;
    struct build_waiter waiter;
    struct timer *patience;
    bool had_build;
    json_t *found;
    struct error err;
};

static struct inquiry *inquiry_new(struct call *call)
{
    struct inquiry *self = xnew(struct inquiry);
    *self = (struct inquiry){ .call = call,
                              .root = environments_root(call->broker->environments),
                              .name = json_get_text(call->args, "name") };
    list_init(&self->waiter.link);
    return self;
}

/* Steals `reply`, which counts unless the inquiry has an error. */
static void inquiry_end(struct inquiry *self, json_t *reply)
{
    if (self->err.kind == ERR_NONE)
        call_reply(self->call, reply);
    else
        call_fail(self->call, &self->err);
    json_decref(self->found);
    free(self);
}

/* NULL with `err` if it is neither ready nor being built, by any process. Blocks. */
static json_t *read_description(const char *root, const char *name, struct error *err)
{
    struct error refusal;
    json_auto_t *manifest = environment_folder_read(root, name, &refusal);
    if (!manifest && strcmp(refusal.code, "environment_not_found") == 0) {
        *err = refusal;
        return NULL;
    }
    if (!manifest && strcmp(refusal.code, "environment_not_ready") == 0)
        return json_pack("{ss ss}", "name", name, "state", "building");
    if (!manifest)
        return json_pack("{ss ss so}", "name", name, "state", "failed", "cause", json_text(refusal.message));
    const json_t *contents = json_object_get(manifest, "contents");
    return json_pack("{ss ss sb sO sO sO sO* sO sO}", "name", name, "state", "ready", "has_kernel",
                     json_get_bool(json_object_get(contents, "python"), "has_kernel"), "kind",
                     json_object_get(manifest, "kind"), "created_at", json_object_get(manifest, "created_at"),
                     "size_bytes", json_object_get(manifest, "size_bytes"), "python",
                     json_object_get(json_object_get(contents, "python"), "version"), "packages",
                     json_object_get(contents, "packages"), "lock", json_object_get(contents, "lock"));
}

static void on_accepted(void *arg, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    const char *name = json_get_text(call->args, "name");
    call_record_action(call, json_pack("{ss}", "name", name));
    call_reply(call, json_pack("{ss ss}", "name", name, "state", "building"));
}

static void create_environment(struct call *call)
{
    builds_start(call->broker->builds, call->args, on_accepted, call);
}

static void read_one(void *arg)
{
    struct inquiry *self = arg;
    self->found = read_description(self->root, self->name, &self->err);
}

static bool has_state(const json_t *description, const char *state)
{
    return description && strcmp(json_get_text(description, "state"), state) == 0;
}

static void on_read(void *arg)
{
    struct inquiry *self = arg;
    const struct call *call = self->call;
    json_auto_t *build =
        builds_describe(call->broker->builds, self->name, (size_t)json_get_integer(call->args, "log_from", 0));
    /* The build may have begun or ended while the folder was being read, and another process may have built it since.
     */
    bool build_decides =
        has_state(build, "building") || (has_state(build, "failed") && !has_state(self->found, "ready"));
    if (!self->found && !build_decides) {
        inquiry_end(self, NULL);
        return;
    }
    json_t *reply = json_pack("{ss ss si s[]}", "name", self->name, "log", "", "log_end", 0, "packages");
    if (!build_decides)
        json_object_update(reply, self->found);
    if (build_decides || has_state(build, "ready"))
        json_object_update(reply, build);
    if (!build_decides)
        json_object_set(reply, "state", json_object_get(self->found, "state"));
    /* These may show the addresses of the operator's indexes. */
    if (!call->principal->admin) {
        json_object_set_new(reply, "log", json_string(""));
        json_object_del(reply, "lock");
    }
    self->err.kind = ERR_NONE;
    inquiry_end(self, reply);
}

static void stop_waiting(void *arg)
{
    struct inquiry *self = arg;
    list_remove(&self->waiter.link);
    timer_destroy(&self->patience);
    self->call->hooks = NULL;
    pool_run(self->call->broker->loop, read_one, on_read, self);
}

static void on_awaited_build_ended(struct build_waiter *waiter)
{
    stop_waiting(container_of(waiter, struct inquiry, waiter));
}

static void on_wait_cancelled(struct call *call)
{
    stop_waiting(call->state);
}

static void get_environment(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_wait_cancelled };
    struct inquiry *self = call->state = inquiry_new(call);
    double wait_s = json_get_number(call->args, "wait_s", 0);
    self->waiter.ended = on_awaited_build_ended;
    if (wait_s == 0 || !builds_await(call->broker->builds, self->name, &self->waiter)) {
        stop_waiting(self);
        return;
    }
    call->hooks = &hooks;
    self->patience = timer_new(call->broker->loop, stop_waiting, self);
    timer_start(self->patience, (uint64_t)(wait_s * 1000));
}

static void read_all(void *arg)
{
    struct inquiry *self = arg;
    environment_folders_sweep(self->root);
    json_auto_t *names = environment_folders_list(self->root);
    self->found = json_array();
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct error ignored;
        json_t *description = read_description(self->root, json_string_value(json_array_get(names, i)), &ignored);
        json_object_del(description, "packages");
        json_object_del(description, "lock");
        if (description)
            json_array_append_new(self->found, description);
    }
}

static void on_all_read(void *arg)
{
    struct inquiry *self = arg;
    json_auto_t *unready = builds_unready(self->call->broker->builds);
    size_t i;
    const char *name;
    json_t *item;
    json_array_foreach (self->found, i, item)
        json_object_del(unready, json_get_text(item, "name"));
    json_object_foreach (unready, name, item)
        json_array_append_new(self->found, json_pack("{ss sO}", "name", name, "state", item));
    inquiry_end(self, json_pack("{sO}", "environments", self->found));
}

static void list_environments(struct call *call)
{
    pool_run(call->broker->loop, read_all, on_all_read, inquiry_new(call));
}

static void remove_folder(void *arg)
{
    struct inquiry *self = arg;
    struct error err;
    if (environment_folder_delete(self->root, self->name, &err) < 0 && !(self->had_build && err.kind == ERR_NOT_FOUND))
        self->err = err;
}

static void on_removed(void *arg)
{
    struct inquiry *self = arg;
    if (self->err.kind == ERR_NONE)
        call_record_action(self->call, json_pack("{ss}", "name", self->name));
    inquiry_end(self, NULL);
}

static void delete_when_built(struct build_waiter *waiter)
{
    struct inquiry *self = container_of(waiter, struct inquiry, waiter);
    const struct broker *broker = self->call->broker;
    if (builds_await(broker->builds, self->name, waiter)) {
        self->had_build = builds_drop(broker->builds, self->name);
        return;
    }
    const char *shown;
    if (environments_vacate(broker->environments, self->name, &shown, &self->err) < 0) {
        inquiry_end(self, NULL);
        return;
    }
    self->had_build |= builds_drop(broker->builds, self->name);
    if (shown && kernel_host_shared(broker->kernels)->templates)
        templates_forget(kernel_host_shared(broker->kernels)->templates, shown);
    if (shown)
        jobs_forget_mount(broker->jobs, shown);
    pool_run(broker->loop, remove_folder, on_removed, self);
}

static void delete_environment(struct call *call)
{
    struct inquiry *self = inquiry_new(call);
    self->waiter.ended = delete_when_built;
    delete_when_built(&self->waiter);
}

/* E2B's templates and Jupyter's kernelspec of these names stand for the default sandbox. */
static int check_new_name(const json_t *value, struct error *err)
{
    static const char *const taken[] = { "base", "code-interpreter-v1", "python3" };
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        if (strcmp(json_string_value(value), taken[i]) == 0)
            return error_set(err, ERR_INVALID, "to E2B's or Jupyter's clients, %s means the default sandbox", taken[i]);
    return check_environment_name(value, err);
}

static int check_package(const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    return *text == '-' || strpbrk(text, "\r\n") ? error_set(err, ERR_INVALID, "must be one package, and no option")
                                                 : 0;
}

static int check_version(const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    return strncmp(text, "3.", 2) == 0 && !text[strspn(text, "0123456789.")]
               ? 0
               : error_set(err, ERR_INVALID, "must be a version, such as 3.13");
}

static int check_file_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    return strchr(name, '/') || !name[strspn(name, ".")] ? error_set(err, ERR_INVALID, "must name no folder") : 0;
}

// clang-format off
#define NAME_FIELD { "name", FIELD_STRING, .required = true, .check = check_environment_name }

static const struct field file_fields[] = {
    { "name", FIELD_STRING, .required = true, .min = 1, .max = 255, .check = check_file_name },
    { "content", FIELD_STRING, .required = true, .max = 2 << 20 },
    { 0 },
};

static const struct field create_fields[] = {
    { "name", FIELD_STRING, .required = true, .check = check_new_name,
      .help = "`data`, with no packages or files, is the analyst's set." },
    { "packages", ARRAY_OF(.type = FIELD_STRING, .min = 1, .max = 1000, .check = check_package), .max = 1000 },
    { "files", ARRAY_OF(.type = FIELD_OBJECT, .fields = file_fields), .max = 16,
      .help = "A requirements.txt, pyproject.toml or environment.yml, and then any files that it refers to." },
    { "conda", FIELD_BOOLEAN, .help = "Install with micromamba, in place of uv." },
    { "python", FIELD_STRING, .max = 16, .check = check_version },
    { "image", FIELD_STRING, .min = 1, .max = 4096, .help = "A container image, as skopeo names it." },
    { 0 },
};
static const struct field get_fields[] = {
    NAME_FIELD,
    { "wait_s", FIELD_NUMBER, .max = 60, .help = "Answer as soon as its build ends, or after this long." },
    { "log_from", FIELD_INTEGER, .help = "An earlier reply's log_end, to get only what is new." },
    { 0 },
};
static const struct field delete_fields[] = { NAME_FIELD, { 0 } };
static const struct field no_fields[] = { { 0 } };

static const struct shape summary_shape = { "EnvironmentSummary", MEMBERS(
    { "name", .type = FIELD_STRING },
    { "state", FIELD_STRING, CHOICES("building", "ready", "failed") },
    { "cause", FIELD_STRING, .optional = true, .help = "Why it failed." },
    { "kind", FIELD_STRING, .optional = true, CHOICES("venv", "conda", "image") },
    { "python", FIELD_STRING, .optional = true, .help = "Its version." },
    { "has_kernel", FIELD_BOOLEAN, .optional = true, .help = "False for an image without ipykernel." },
    { "size_bytes", FIELD_INTEGER, .optional = true },
    { "created_at", FIELD_STRING, .optional = true }) };

static const struct shape package_shape = { MEMBERS(
    { "name", .type = FIELD_STRING },
    { "version", .type = FIELD_STRING }) };

static const struct shape environment_shape = { "Environment", .base = &summary_shape, MEMBERS(
    { "packages", ARRAY_OF(.shape = &package_shape) },
    { "log", FIELD_STRING, .help = "For an admin: the last 256 KiB of a recent build's output." },
    { "log_end", .type = FIELD_INTEGER },
    { "lock", FIELD_STRING, .optional = true, .help = "For an admin: a file that builds the same versions again." }) };

static const struct shape list_shape = { MEMBERS({ "environments", ARRAY_OF(.shape = &summary_shape) }) };
// clang-format on

const struct operation environment_operations[] = {
    { .name = "create_environment",
      .method = "POST",
      .route = "/v1/environments",
      .status = 202,
      .summary = "Start to build an environment",
      .fields = create_fields,
      .reply = &summary_shape,
      .run = create_environment },
    { .name = "list_environments",
      .method = "GET",
      .route = "/v1/environments",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "List environments",
      .fields = no_fields,
      .reply = &list_shape,
      .run = list_environments },
    { .name = "get_environment",
      .method = "GET",
      .route = "/v1/environments/{name}",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "Describe an environment: its packages, or how its build is going",
      .fields = get_fields,
      .reply = &environment_shape,
      .run = get_environment },
    { .name = "delete_environment",
      .method = "DELETE",
      .route = "/v1/environments/{name}",
      .status = 204,
      .flags = OP_DESTRUCTIVE,
      .summary = "Delete an environment that is not in use, or stop its build",
      .fields = delete_fields,
      .run = delete_environment },
    { 0 },
};
