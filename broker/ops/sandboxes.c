/* sandboxes.c: making, reading, changing, pausing and ending sandboxes. */
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/principal.h"
#include "broker/calls/handler.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/keeper.h"
#include "broker/sandboxes/registry.h"
#include "broker/workspaces/workspaces.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/network.h"
#include "sandbox/egress/secrets.h"

#include <string.h>

#define YEAR_S (365 * 86400)
/* How long CPU use is sampled for. */
#define SAMPLE_MS 50

/* A call that waits for its sandbox to start, or to be gone. */
struct wait {
    struct sandbox_observer observer;
    struct call *call;
};

static void answer_when_changed(struct call *call, void (*changed)(struct sandbox_observer *, struct sandbox *))
{
    struct wait *wait = xnew(struct wait);
    *wait = (struct wait){ .observer.changed = changed, .call = call };
    sandbox_observe(call->sandbox, &wait->observer);
}

static struct call *end_wait(struct sandbox_observer *observer)
{
    auto_free struct wait *wait = container_of(observer, struct wait, observer);
    list_remove(&observer->link);
    return wait->call;
}

static void answer_created(struct call *call)
{
    struct error err;
    if (sandbox_check_alive(call->sandbox, &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, sandbox_describe(call->sandbox));
}

static void on_started(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    answer_created(end_wait(observer));
}

/* Nobody will learn its id. */
static void on_creation_cancelled(struct call *call)
{
    sandbox_end(call->sandbox, "deleted", "its creation was cancelled");
}

static void answer_creation(struct call *call, struct sandbox *sandbox, const struct error *err)
{
    static const struct call_hooks hooks = { .cancel = on_creation_cancelled };
    if (!sandbox) {
        call_fail(call, err);
        return;
    }
    call->sandbox = sandbox_hold(sandbox);
    call->hooks = &hooks;
    if (sandbox->state == SANDBOX_STARTING)
        answer_when_changed(call, on_started);
    else
        answer_created(call);
}

/* The request's arguments, over those of a snapshot's settings that it may bring. They may be a stranger's. */
static json_t *args_over_settings(const struct call *call, const json_t *settings, struct error *err)
{
    static const char *const names[] = {
        "env", "home", "network", "narrow_network", "environment", "profile", "limits"
    };
    json_auto_t *args = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_set_new(args, names[i], json_deep_copy(json_object_get(settings, names[i])));
    if (json_object_get(call->args, "profile"))
        json_object_del(args, "limits");
    json_object_update_recursive(args, call->args);
    if (schema_check(call->operation->fields, args, NULL, err) == 0)
        return take_ptr(&args);
    error_wrap(err, "the snapshot's settings");
    return NULL;
}

static void on_snapshot_found(void *arg, json_t *snapshot, const struct error *failure)
{
    struct call *call = arg;
    struct error err;
    if (failure || call_is_abandoned(call)) {
        failure ? call_fail(call, failure) : call_refuse(call, ERR_CONFLICT, "its creation was cancelled");
        return;
    }
    json_auto_t *args = args_over_settings(call, json_object_get(snapshot, "settings"), &err);
    struct origin origin = { .snapshot = json_get_text(snapshot, "snapshot_id") };
    answer_creation(
        call, args ? registry_create_from(call->broker->registry, call->principal, args, &origin, &err) : NULL, &err);
}

static void create_sandbox(struct call *call)
{
    struct error err;
    const char *snapshot = json_get_text(call->args, "snapshot_id");
    if (!snapshot)
        answer_creation(call, registry_create(call->broker->registry, call->principal, call->args, &err), &err);
    else if (json_object_get(call->args, "workspace"))
        call_refuse(call, ERR_INVALID,
                    "snapshot_id: the snapshot would replace the files of the workspace. To do that, create the "
                    "sandbox without it, and use restore_snapshot");
    else
        snapshots_get(call->broker->snapshots, call->principal->key_id, snapshot, on_snapshot_found, call);
}

static bool has_metadata(const struct sandbox *sandbox, json_t *wanted)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (wanted, key, value) {
        if (!json_equal(json_object_get(sandbox->record.metadata, key), value))
            return false;
    }
    return true;
}

static int by_age(const void *a, const void *b)
{
    int64_t first = (*(const struct sandbox *const *)a)->record.created_us;
    int64_t second = (*(const struct sandbox *const *)b)->record.created_us;
    return (first > second) - (first < second);
}

static bool is_after(const struct sandbox *sandbox, const char *cursor)
{
    char created_at[TIMESTAMP_SIZE];
    clock_format(created_at, sandbox->record.created_us);
    return strcmp(created_at, cursor) > 0;
}

static json_t *describe_as_asked(const struct call *call, const struct sandbox *sandbox)
{
    json_t *description = sandbox_describe(sandbox), *usage = json_null();
    if (!json_get_bool(call->args, "usage"))
        return description;
    if (sandbox->tracker) {
        struct jail_usage now = jail_usage(sandbox->jail);
        usage = json_pack("{sI sI sI}", "cpu_ms", (json_int_t)(now.cpu_us / 1000), "memory_bytes",
                          (json_int_t)now.memory_bytes, "disk_bytes", (json_int_t)now.disk_bytes);
    }
    char used_at[TIMESTAMP_SIZE];
    clock_format(used_at, sandbox_last_used_us(sandbox));
    json_object_update_new(description, json_pack("{ss sb ss so}", "key_name", sandbox->owner->name, "busy",
                                                  sandbox_hold_count(sandbox) > 0, "used_at", used_at, "usage", usage));
    return description;
}

/* Sleepers may be many thousands, so only those of one page are described. */
static void list_sandboxes(struct call *call)
{
    const struct registry *registry = call->broker->registry;
    const char *cursor = cursor_position(call->args), *key_id;
    if (!call_key_scope(call, &key_id))
        return;
    size_t count = 0, limit = (size_t)json_get_integer(call->args, "limit", 0);
    auto_free const struct sandbox **found =
        xcalloc(registry_count(registry) + registry_sleeping_count(registry) + 1, sizeof(struct sandbox *));
    for (const struct sandbox *sandbox = NULL; (sandbox = registry_next(registry, sandbox));) {
        if ((!key_id || strcmp(sandbox->owner->key_id, key_id) == 0) &&
            has_metadata(sandbox, json_object_get(call->args, "metadata")) && (!cursor || is_after(sandbox, cursor)))
            found[count++] = sandbox;
    }
    qsort((void *)found, count, sizeof(struct sandbox *), by_age);
    json_auto_t *sandboxes = json_array();
    for (size_t i = 0; i < count && i <= limit; i++)
        json_array_append_new(sandboxes, describe_as_asked(call, found[i]));
    call_reply(call, page_of(sandboxes, "sandboxes", "created_at", call->args));
}

static void get_sandbox(struct call *call)
{
    call_reply(call, call->sandbox ? describe_as_asked(call, call->sandbox) : json_incref(call->ended_sandbox));
}

static void answer_change(struct call *call, int result, const struct error *err)
{
    if (result < 0)
        call_fail(call, err);
    else
        get_sandbox(call);
}

static void update_sandbox(struct call *call)
{
    struct error err;
    answer_change(call, sandbox_update(call->sandbox, call->args, &err), &err);
}

/* A failed save does not keep it from pausing. */
static void on_saved_for_pause(void *arg, json_t *saved, const struct error *failure)
{
    (void)saved;
    struct call *call = arg;
    struct error err;
    bool has_ended = sandbox_check_alive(call->sandbox, &err) < 0;
    if (failure && !has_ended)
        sandbox_report_failed_save(call->sandbox, failure);
    answer_change(call, has_ended ? -1 : sandbox_set_paused(call->sandbox, true, &err), &err);
}

/* A frozen kernel cannot save, so one that is idle does that first. */
static void pause_sandbox(struct call *call)
{
    struct sandbox *sandbox = call->sandbox;
    if (sandbox->state == SANDBOX_RUNNING && sandbox->record.durable && sandbox_hold_count(sandbox) == 1)
        keeper_save(sandbox->keeper, SAVE_FOR_REST, clock_monotonic_ms() + SAVE_LIMIT_MS, on_saved_for_pause, call);
    else
        on_saved_for_pause(call, NULL, NULL);
}

static void resume_sandbox(struct call *call)
{
    struct error err;
    answer_change(call, sandbox_set_paused(call->sandbox, false, &err), &err);
}

static void on_gone(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    call_reply(end_wait(observer), NULL);
}

static void delete_sandbox(struct call *call)
{
    if (call->sandbox)
        sandbox_end(call->sandbox, "deleted", "the sandbox was deleted");
    if (call->sandbox && !sandbox_is_gone(call->sandbox))
        answer_when_changed(call, on_gone);
    else
        call_reply(call, NULL);
}

struct sample {
    struct call *call;
    struct timer *timer;
    uint64_t at_us, cpu_us;
};

static struct jail_usage usage_of(const struct sandbox *sandbox)
{
    return sandbox->tracker ? jail_usage(sandbox->jail) : (struct jail_usage){ 0 };
}

static void on_sampled(void *arg)
{
    auto_free struct sample *sample = arg;
    struct call *call = sample->call;
    struct error err;
    timer_destroy(&sample->timer);
    if (sandbox_check_alive(call->sandbox, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    struct jail_usage usage = usage_of(call->sandbox);
    uint64_t used_us = usage.cpu_us > sample->cpu_us ? usage.cpu_us - sample->cpu_us : 0;
    uint64_t percent = used_us * 100 / (clock_monotonic_us() - sample->at_us);
    call_reply(call, json_pack("{sI sI sI sI sI sI}", "cpu_ms", (json_int_t)(usage.cpu_us / 1000), "cpu_percent",
                               (json_int_t)percent, "memory_bytes", (json_int_t)usage.memory_bytes, "memory_peak_bytes",
                               (json_int_t)usage.memory_peak_bytes, "cache_bytes", (json_int_t)usage.cache_bytes,
                               "disk_bytes", (json_int_t)usage.disk_bytes));
}

static void get_sandbox_metrics(struct call *call)
{
    struct sample *sample = xnew(struct sample);
    *sample = (struct sample){ .call = call,
                               .timer = timer_new(call->broker->loop, on_sampled, sample),
                               .at_us = clock_monotonic_us(),
                               .cpu_us = usage_of(call->sandbox).cpu_us };
    timer_start(sample->timer, SAMPLE_MS);
}

static int check_metadata(const json_t *value, struct error *err)
{
    return json_weight(value) > 65536 ? error_set(err, ERR_TOO_LARGE, "the limit is about 64 KB in all") : 0;
}

static const struct field metadata_value_field = { .type = FIELD_STRING, .max = 8192 };

#define METADATA_FIELD(help_text)                                                                                      \
    {                                                                                                                  \
        "metadata", FIELD_MAP, .max = 64, .item = &metadata_value_field, .check = check_metadata, .help = help_text    \
    }
#define CLOCK_FIELDS                                                                                                   \
    { "ttl_s", FIELD_NUMBER, .min = 0.001, .max = YEAR_S, .help = "It ends this long from now, busy or not." },        \
        { "sleep_s", FIELD_NUMBER, .internal = true, .max = YEAR_S,                                                    \
          .help = "It falls asleep after this long with no call or task; 0 means never. Setting idle_s without it "    \
                  "sets it to 0." },                                                                                   \
    {                                                                                                                  \
        "idle_s", FIELD_NUMBER, .max = YEAR_S, .help = "It ends after this long with no call or task; 0 means never."  \
    }

static const struct field create_fields[] = {
    ENV_FIELD,
    METADATA_FIELD("Labels of your own."),
    { "profile", FIELD_STRING, .min = 1, .max = 64, .help = "A tier of limits that the operator defines." },
    { "environment", FIELD_STRING, .min = 1, .help = "A set of software that the operator built." },
    { "workspace", FIELD_STRING, .check = check_workspace_name, .help = "A named folder that outlives the sandbox." },
    CLOCK_FIELDS,
    { "snapshot_id", FIELD_STRING, .check = check_snapshot_name,
      .help = "Start with this snapshot's files and variables." },
    { "durable", FIELD_BOOLEAN, .internal = true,
      .help = "False keeps its variables and scratch files off the disk: it cannot sleep, and ends with the broker." },
    { "resume_on_use", FIELD_BOOLEAN, .internal = true,
      .help = "While it is paused, work resumes it instead of being refused." },
    { "public_ports", FIELD_BOOLEAN, .internal = true,
      .help = "Its ports are open to anyone with their URL, without being exposed one by one." },
    { "limits", FIELD_OBJECT, .fields = limit_fields, .help = "Can only lower the profile's." },
    { "network", FIELD_BOOLEAN, .help = "False gives up the network that the profile allows; true adds none." },
    NARROWING_FIELD,
    SECRETS_FIELD,
    { "home", FIELD_STRING, .internal = true, .choices = (const char *const[]){ SANDBOX_WORKSPACE, SANDBOX_HOME, NULL },
      .help = "Which name of the workspace is HOME and the starting folder." },
    { "on_expiry", FIELD_STRING, .internal = true, .choices = (const char *const[]){ "end", "pause", NULL },
      .help = "What ttl_s and idle_s do; by default, end it." },
    { 0 },
};
#define USAGE_FIELD                                                                                                    \
    {                                                                                                                  \
        "usage", FIELD_BOOLEAN, .internal = true, .help = "Add its key's name, and what it uses now."                  \
    }
static const struct field list_fields[] = {
    METADATA_FIELD("Only those with these labels."),
    { "key_id", FIELD_STRING, .internal = true, .min = 1, .max = 128,
      .help = "For an admin: only this key's, by its id or name." },
    USAGE_FIELD,
    LIMIT_FIELD,
    CURSOR_FIELD,
    { 0 },
};
static const struct field get_fields[] = { SANDBOX_ID_FIELD, USAGE_FIELD, { 0 } };
static const struct field update_fields[] = {
    SANDBOX_ID_FIELD, CLOCK_FIELDS, METADATA_FIELD("Replaces the labels."), { 0 }
};
static const struct field sandbox_fields[] = { SANDBOX_ID_FIELD, { 0 } };

#define SANDBOX "/v1/sandboxes/{sandbox_id}"

const struct operation sandbox_operations[] = {
    { .name = "create_sandbox",
      .method = "POST",
      .route = "/v1/sandboxes",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .summary = "Make a sandbox",
      .tool_group = TOOL_SANDBOXES,
      .tool_help = "Make a sandbox with its own files and variables, and pass its sandbox_id to the other tools. It "
                   "keeps them for a week after its last use, unless idle_s or ttl_s say otherwise.",
      .fields = create_fields,
      .reply = &sandbox_shape,
      .run = create_sandbox },
    { .name = "list_sandboxes",
      .method = "GET",
      .route = "/v1/sandboxes",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "List sandboxes that have not ended, oldest first",
      .tool_group = TOOL_SANDBOXES,
      .fields = list_fields,
      .reply = PAGE_OF("sandboxes", &sandbox_shape),
      .run = list_sandboxes },
    { .name = "get_sandbox",
      .method = "GET",
      .route = SANDBOX,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX_OR_ENDED,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_OBSERVES | OP_WHILE_ASLEEP,
      .summary = "Describe a sandbox: its state and limits, or why it ended",
      .tool_group = TOOL_SANDBOXES,
      .fields = get_fields,
      .reply = &sandbox_shape,
      .run = get_sandbox },
    { .name = "update_sandbox",
      .method = "PATCH",
      .route = SANDBOX,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "Change a sandbox's lifetime, idle time or labels",
      .tool_group = TOOL_SANDBOXES,
      .fields = update_fields,
      .reply = &sandbox_shape,
      .run = update_sandbox },
    { .name = "delete_sandbox",
      .method = "DELETE",
      .route = SANDBOX,
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX_OR_ENDED,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "End a sandbox, with its variables and, unless it has a named workspace, its files",
      .tool_group = TOOL_SANDBOXES,
      .fields = sandbox_fields,
      .run = delete_sandbox },
    { .name = "pause_sandbox",
      .method = "POST",
      .route = SANDBOX "/pause",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_WHILE_PAUSED | OP_WHILE_ASLEEP,
      .summary = "Freeze a sandbox in place; it keeps its memory, and its clocks stand still",
      .fields = sandbox_fields,
      .reply = &sandbox_shape,
      .run = pause_sandbox },
    { .name = "resume_sandbox",
      .method = "POST",
      .route = SANDBOX "/resume",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_IDEMPOTENT | OP_WHILE_PAUSED,
      .summary = "Resume a paused sandbox",
      .fields = sandbox_fields,
      .reply = &sandbox_shape,
      .run = resume_sandbox },
    { .name = "get_sandbox_metrics",
      .method = "GET",
      .route = SANDBOX "/metrics",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT | OP_WHILE_PAUSED | OP_OBSERVES | OP_WHILE_ASLEEP,
      .summary = "Read a sandbox's use of CPU (100 percent is one core), memory and disk",
      .fields = sandbox_fields,
      .reply = &sandbox_metrics_shape,
      .run = get_sandbox_metrics },
    { 0 },
};
