/* profiles.c: what a key is offered: its profiles, and a true account of its sandbox for a model. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/calls/handler.h"
#include "broker/environments/environments.h"
#include "broker/ops/execution.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/outlet.h"
#include "broker/sandboxes/registry.h"

#include <inttypes.h>
#include <string.h>

/* Every word is paid for in each of a model's turns. */
#define MOST_NAMED 40

/* What a model would look for, beside what the operator asked for by name. */
static const char *const notable_packages[] = {
    "numpy",       "pandas",    "matplotlib", "scipy",  "scikit-learn", "statsmodels", "seaborn",  "sympy",
    "plotly",      "altair",    "bokeh",      "polars", "pyarrow",      "duckdb",      "openpyxl", "python-docx",
    "python-pptx", "reportlab", "pypdf",      "pillow", "torch",        "tensorflow",  "xgboost",
};

static json_t *mount_points(const struct profile *profile)
{
    json_t *points = json_array();
    size_t i;
    json_t *mount;
    json_array_foreach (profile->own_mounts, i, mount)
        json_array_append(points, json_object_get(mount, json_object_get(mount, "inside") ? "inside" : "host"));
    return points;
}

static json_t *allowed_hosts(const struct profile *profile)
{
    json_t *hosts = json_array();
    json_array_extend(hosts, json_object_get(profile->network, "allow"));
    json_array_extend(hosts, json_object_get(profile->network, "allow_private"));
    return hosts;
}

static json_t *describe_profile(const struct profile *profile, const struct principal *principal)
{
    const struct sandbox_limits *limits = &profile->limits;
    return json_pack("{ss sb s{sI sf sI sI sI} ss? so so sb sO?}", "name", profile->name, "is_default",
                     strcmp(profile->name, principal_default_profile(principal)) == 0, "limits", "memory_mb",
                     (json_int_t)limits->memory_mb, "cpus", limits->cpus, "processes", (json_int_t)limits->processes,
                     "disk_mb", (json_int_t)limits->disk_mb, "contexts", (json_int_t)limits->contexts, "environment",
                     profile->environment ? profile->environment->name : NULL, "mounts", mount_points(profile),
                     "allowed_hosts", allowed_hosts(profile), "forbid_programs", profile->forbid_programs,
                     "allowed_imports", profile->allowed_imports);
}

static void list_profiles(struct call *call)
{
    json_t *profiles = json_array();
    const struct profile *profile;
    for (size_t i = 0; (profile = profiles_at(call->broker->profiles, i)); i++)
        if (principal_may_use_profile(call->principal, profile->name))
            json_array_append_new(profiles, describe_profile(profile, call->principal));
    call_reply(call, json_pack("{so}", "profiles", profiles));
}

static bool array_has(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (strcmp(json_string_value(json_array_get(array, i)), text) == 0)
            return true;
    return false;
}

/* Says nothing if there are no `items`. */
static void tell_list(struct buffer *out, const char *opening, const json_t *items)
{
    size_t count = json_array_size(items);
    for (size_t i = 0; i < count && i < MOST_NAMED; i++)
        buffer_printf(out, "%s%s", i ? ", " : opening, json_string_value(json_array_get(items, i)));
    if (count > MOST_NAMED)
        buffer_printf(out, " and %zu more", count - MOST_NAMED);
    buffer_append_text(out, count ? "." : "");
}

static bool may_import(const struct profile *profile, const char *package)
{
    static const char *const modules[][2] = {
        { "scikit-learn", "sklearn" }, { "pillow", "PIL" }, { "python-docx", "docx" }, { "python-pptx", "pptx" }
    };
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        if (strcmp(package, modules[i][0]) == 0)
            package = modules[i][1];
    return !profile->allowed_imports || array_has(profile->allowed_imports, package);
}

static void tell_software(struct buffer *out, const struct profile *profile)
{
    const struct environment *environment = profile->environment;
    if (environment && !environment->has_kernel) {
        buffer_append_text(out, " This sandbox has no Python kernel: use exec_command.");
        return;
    }
    json_auto_t *names = json_array();
    for (size_t i = 0; i < COUNT_OF(notable_packages); i++)
        if (strings_contain(&profile->runtime->packages, notable_packages[i]) &&
            may_import(profile, notable_packages[i]))
            json_array_append_new(names, json_string(notable_packages[i]));
    size_t i;
    json_t *name;
    json_array_foreach (environment ? environment->requested : NULL, i, name)
        if (!array_has(names, json_string_value(name)) && may_import(profile, json_string_value(name)))
            json_array_append(names, name);
    tell_list(out, " Python has ", names);
    if (json_array_size(names) == 0)
        buffer_append_text(out, " Python has no data libraries.");
    if (profile->allowed_imports)
        buffer_append_text(out, " Only allowed modules can be imported.");
    if (profile->forbid_programs)
        buffer_append_text(out, " No program can be started, so only Python runs.");
}

static void tell_time(struct buffer *out, const char *opening, double seconds, const char *closing)
{
    bool in_hours = (int64_t)seconds % 3600 == 0 && seconds >= 3600;
    if (seconds > 0)
        buffer_printf(out, " %s %.10g %s%s.", opening, in_hours ? seconds / 3600 : seconds, in_hours ? "h" : "s",
                      closing);
}

static void tell_size(struct buffer *out, int64_t mb, const char *what)
{
    buffer_printf(out, "%" PRId64 " %s %s, ", mb % 1024 ? mb : mb / 1024, mb % 1024 ? "MB" : "GB", what);
}

static void tell_servers(struct buffer *out, const struct profile *profile)
{
    json_auto_t *names = profile_server_names(profile);
    tell_list(out, " Code can call the tools of these MCP servers as tools.SERVER.TOOL(...): ", names);
    if (json_array_size(names) > 0)
        buffer_append_text(out, " Find them with tools.search(\"words\"), read one with help(), and print only what "
                                "you need of their results.");
}

static void tell_secrets(struct buffer *out, const json_t *secrets)
{
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const json_t *secret = json_array_get(secrets, i);
        auto_free char *opening =
            xasprintf(" $%s stands for a credential, and works in request headers to ", json_get_text(secret, "name"));
        if (!json_get_bool(secret, "always"))
            tell_list(out, opening, json_object_get(secret, "hosts"));
    }
}

static json_t *tell_sandbox(const struct profile *profile, const struct sandbox_record *record)
{
    auto_buffer struct buffer out = { 0 };
    tell_software(&out, profile);
    tell_servers(&out, profile);
    json_auto_t *mounts = mount_points(profile), *hosts = record->network ? allowed_hosts(profile) : NULL;
    tell_list(&out, " The user's files can be read at ", mounts);
    tell_list(&out, " The network is open only to ", hosts);
    json_auto_t *secrets = outlet_secrets(record, profile);
    tell_secrets(&out, secrets);
    buffer_printf(&out, " Its limits: %s", hosts ? "" : "no network, ");
    tell_size(&out, record->limits.memory_mb, "memory");
    tell_size(&out, record->limits.disk_mb, "disk");
    buffer_printf(&out, "%d s a call.", DEFAULT_TIMEOUT_S);
    tell_time(&out, record->pauses_on_expiry ? "It pauses after" : "It ends after", record->ttl_s, "");
    tell_time(&out, record->pauses_on_expiry ? "It pauses after" : "It ends after", record->idle_s, " idle");
    tell_time(&out, "It sleeps after", record->sleep_s, " idle, and any call wakes it");
    if (record->workspace)
        buffer_append_text(&out, " Files and installed packages are kept between sessions.");
    return json_text(buffer_text(&out));
}

static json_t *withheld_operations(const struct principal *principal, const struct profile *profile)
{
    static const char *const starting_programs[] = { "exec_command", "run_job", "search_files", "write_task" };
    json_t *withheld = json_object();
    for (size_t i = 0; profile->forbid_programs && i < COUNT_OF(starting_programs); i++)
        json_object_set_new(withheld, starting_programs[i], json_true());
    const struct operation *operation;
    for (size_t i = 0; (operation = operation_at(i)); i++) {
        struct admission_request request = { .operation = operation->name,
                                             .governed_by = operation->governed_by,
                                             .runs_code = operation->flags & (OP_RUNS_CODE | OP_FEEDS_CODE) };
        if (policy_denies(principal->policy, &request))
            json_object_set_new(withheld, operation->name, json_true());
    }
    return withheld;
}

static void answer_offer(struct call *call, const struct profile *profile, const struct sandbox_record *record,
                         bool exists)
{
    call_reply(call, json_pack("{so sb so}", "sandbox", tell_sandbox(profile, record), "has_files",
                               exists || record->workspace, "withheld", withheld_operations(call->principal, profile)));
}

static void offer_new_default(struct call *call)
{
    const struct broker *broker = call->broker;
    struct error err;
    const struct profile *profile = profiles_choose(broker->profiles, call->principal, NULL, &err);
    __attribute__((cleanup(record_free))) struct sandbox_record record = { 0 };
    if (profile)
        record_init(&record, broker->config, profile);
    if (!profile || record_parse(&record, broker->config, profile, call->principal,
                                 registry_default_args(broker->registry), &err) < 0)
        call_fail(call, &err);
    else
        answer_offer(call, profile, &record, false);
}

static void describe_offer(struct call *call)
{
    const char *id = json_get_text(call->args, "sandbox_id");
    struct registry *registry = call->broker->registry;
    bool is_default = !id || !*id || strcmp(id, "default") == 0;
    const struct sandbox *sandbox =
        is_default ? registry_default(registry, call->principal, NULL) : registry_find(registry, id);
    if (sandbox && sandbox_visible_to(sandbox, call->principal))
        answer_offer(call, sandbox->profile, &sandbox->record, true);
    else if (is_default)
        offer_new_default(call);
    else
        call_refuse(call, ERR_NOT_FOUND, "there is no such sandbox");
}

static const struct field no_fields[] = { { 0 } };
static const struct field offer_fields[] = { { "sandbox_id", .type = FIELD_STRING }, { 0 } };

// clang-format off
static const struct shape profile_shape = { "Profile", MEMBERS(
    { "name", .type = FIELD_STRING },
    { "is_default", FIELD_BOOLEAN, .help = "This key's sandboxes have it, unless they name another." },
    { "limits", .shape = &limits_shape },
    { "environment", FIELD_STRING, .nullable = true },
    { "mounts", ARRAY_OF(.type = FIELD_STRING), .help = "Where the operator's files appear." },
    { "allowed_hosts", ARRAY_OF(.type = FIELD_STRING) },
    { "forbid_programs", .type = FIELD_BOOLEAN },
    { "allowed_imports", ARRAY_OF(.type = FIELD_STRING), .nullable = true }) };

static const struct shape profiles_shape = { MEMBERS({ "profiles", ARRAY_OF(.shape = &profile_shape) }) };

static const struct shape offer_shape = { MEMBERS(
    { "sandbox", FIELD_STRING, .help = "Sentences for a model, each after a space." },
    { "has_files", FIELD_BOOLEAN, .help = "False if it is yet to be made, and will start empty." },
    { "withheld", MAP_OF(.type = FIELD_BOOLEAN), .help = "The operations that could only be refused." }) };
// clang-format on

const struct operation profile_operations[] = {
    { .name = "list_profiles",
      .method = "GET",
      .route = "/v1/profiles",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "List the profiles that this key may use",
      .fields = no_fields,
      .reply = &profiles_shape,
      .run = list_profiles },
    { .name = "describe_offer",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_INTERNAL | OP_READ_ONLY,
      .summary = "Say what a key's sandbox has, and what the key cannot do, without making or waking one.",
      .fields = offer_fields,
      .reply = &offer_shape,
      .run = describe_offer },
    { 0 },
};
