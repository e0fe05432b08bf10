#include "broker/sandboxes/profile.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/environments/environments.h"
#include "broker/mcp_client/servers.h"
#include "broker/sandboxes/env.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/network.h"
#include "sandbox/egress/secrets.h"

#include <inttypes.h>
#include <string.h>

#define STANDARD "standard"

const struct field limit_fields[] = {
    { "memory_mb", FIELD_INTEGER, .min = 16, .max = 1 << 24,
      .help = "For all its processes, and its files while they are in memory. Unless configured, 2048." },
    { "cpus", FIELD_NUMBER, .min = 0.01, .max = 1024,
      .help = "Cores' worth of CPU time; it also caps BLAS and OpenMP threads. Unless configured, 2." },
    { "processes", FIELD_INTEGER, .min = 4, .max = 1 << 20,
      .help = "Processes and threads together. Unless configured, 256." },
    { "disk_mb", FIELD_INTEGER, .min = 1, .max = 1 << 26,
      .help = "Its files. Up to memory_mb they are in memory; above it, or in a named workspace, they are in a folder "
              "on disk. A request that lowers only the memory keeps this in proportion. Unless "
              "configured, 1024." },
    { "contexts", FIELD_INTEGER, .min = 1, .max = 1024, .internal = true,
      .help = "Contexts and checkpoints together. Unless configured, 16." },
    { 0 },
};

static const struct sandbox_limits default_limits = {
    .memory_mb = 2048, .cpus = 2, .processes = 256, .disk_mb = 1024, .contexts = 16
};

static int check_host_path(const json_t *value, struct error *err)
{
    const char *path = json_string_value(value);
    if (*path != '/')
        return error_set(err, ERR_INVALID, "must be an absolute path");
    if (access(path, F_OK) < 0)
        return error_set(err, ERR_INVALID, "%s: %s", path, strerror(errno));
    return 0;
}

static struct jail_mount mount_from(const json_t *entry)
{
    return (struct jail_mount){ json_get_text(entry, "host"), json_get_text(entry, "inside") };
}

static int check_mount(const json_t *value, struct error *err)
{
    struct jail_mount mount = mount_from(value);
    return jail_check_mounts(&mount, 1, err);
}

static const struct field mount_fields[] = {
    { "host", FIELD_STRING, .required = true, .check = check_host_path, .help = "A file or folder of the host." },
    { "inside", FIELD_STRING, .help = "Where it appears, read-only; by default at the same path." },
    { 0 },
};
static const struct field mount_field = { .type = FIELD_OBJECT, .fields = mount_fields, .check = check_mount };
static const struct field module_field = { .type = FIELD_STRING, .min = 1, .max = 200 };

const struct field profile_fields[] = {
    { "limits", FIELD_OBJECT, .fields = limit_fields, .help = "Those left out come from the top-level `limits`." },
    { "python", FIELD_STRING, .min = 1, .help = "Its interpreter, in place of the top-level `python`." },
    { "environment", FIELD_STRING, .check = check_environment_name,
      .help = "The environment of its sandboxes and jobs, in place of an interpreter. A request may name another." },
    { "preload", FIELD_ARRAY, .max = 64, .item = &module_field,
      .help = "Modules to import before a kernel is handed out." },
    { "mounts", FIELD_ARRAY, .max = 64, .item = &mount_field,
      .help = "Host files or folders to show, read-only. Under a root server they must be readable by all users. A "
              "server refuses to start if one holds its state folder." },
    { "mcp_servers", FIELD_MAP, .max = 64, .item = &mcp_server_field,
      .help = "MCP servers, by name, whose tools code may call as tools.SERVER.TOOL." },
    { "network", FIELD_OBJECT, .fields = egress_fields,
      .help = "The hosts that code may reach. Without it there is no network." },
    SECRETS_FIELD,
    ENV_FIELD,
    { "forbid_programs", FIELD_BOOLEAN, .help = "Seccomp refuses to start any program, so only Python cells run." },
    { "allowed_imports", FIELD_ARRAY, .max = 1024, .item = &module_field,
      .help = "The top-level modules that cells may import. It gives clear errors, and is no security boundary." },
    { "require_hard_limits", FIELD_BOOLEAN, .help = "Refuse to start without a cgroup." },
    { "durable", FIELD_BOOLEAN,
      .help = "False keeps its sandboxes' variables and scratch files off the disk, so that they cannot sleep and end "
              "with the broker. The default is `sandboxes.durable`." },
    { 0 },
};

/* The config file's entries of the same names are laid over these. */
static const char shipped_profiles[] =
    "{\"standard\": {}, \"restricted\": {\"forbid_programs\": true,"
    "\"allowed_imports\": [\"__future__\", \"abc\", \"array\", \"base64\", \"bisect\", \"calendar\", \"cmath\","
    "\"collections\", \"contextlib\", \"copy\", \"csv\", \"dataclasses\", \"datetime\", \"decimal\", \"difflib\","
    "\"enum\", \"fractions\", \"functools\", \"hashlib\", \"heapq\", \"io\", \"itertools\", \"json\", \"math\","
    "\"numbers\", \"operator\", \"pathlib\", \"pprint\", \"random\", \"re\", \"statistics\", \"string\", \"struct\","
    "\"textwrap\", \"time\", \"typing\", \"unicodedata\", \"uuid\", \"warnings\", \"zoneinfo\", \"IPython\", \"PIL\","
    "\"matplotlib\", \"mpl_toolkits\", \"numpy\", \"pandas\", \"scipy\", \"seaborn\", \"sklearn\", \"sympy\"]}}";

/* A profile with another environment than its own. */
struct variant {
    struct list link;
    struct profile profile;
};

struct profiles {
    const struct broker *broker;
    struct list variants;
    json_t *entries, *sources;
    struct profile *all;
    size_t count;
    struct profiles *earlier; /* Those that a reload replaced. They hold no environment. */
};

static struct sandbox_limits limits_over(const struct sandbox_limits *base, const json_t *given)
{
    return (struct sandbox_limits){ .memory_mb = json_get_integer(given, "memory_mb", base->memory_mb),
                                    .cpus = json_get_number(given, "cpus", base->cpus),
                                    .processes = json_get_integer(given, "processes", base->processes),
                                    .disk_mb = json_get_integer(given, "disk_mb", base->disk_mb),
                                    .contexts = json_get_integer(given, "contexts", base->contexts) };
}

static int gather_mounts(struct profile *self, const struct broker *broker, struct error *err)
{
    const json_t *own = self->own_mounts;
    const struct runtime *runtime = self->runtime;
    self->mounts = xcalloc(2 + runtime->mount_count + json_array_size(own), sizeof(*self->mounts));
    self->mounts[self->mount_count++] = kernel_host_package_mount(broker->kernels);
    if (self->environment)
        self->mounts[self->mount_count++] = self->environment->mount;
    for (size_t i = 0; i < runtime->mount_count; i++)
        self->mounts[self->mount_count++] = runtime->mounts[i];
    for (size_t i = 0; i < json_array_size(own); i++)
        self->mounts[self->mount_count++] = mount_from(json_array_get(own, i));
    return jail_check_mounts(self->mounts, self->mount_count, err);
}

static int fill_profile(struct profile *self, const struct broker *broker, const char *name, const json_t *entry,
                        struct error *err)
{
    struct sandbox_limits base = limits_over(&default_limits, json_object_get(broker->config, "limits"));
    const char *python = json_get_text(json_object_get(entry, "python") ? entry : broker->config, "python");
    *self =
        (struct profile){ .name = name,
                          .limits = limits_over(&base, json_object_get(entry, "limits")),
                          .forbid_programs = json_get_bool(entry, "forbid_programs"),
                          .require_hard_limits = json_get_bool(entry, "require_hard_limits"),
                          .durable = json_get_bool(
                              json_object_get(entry, "durable") ? entry : json_object_get(broker->config, "sandboxes"),
                              "durable"),
                          .allowed_imports = json_object_get(entry, "allowed_imports"),
                          .network = json_object_get(entry, "network"),
                          .secrets = json_object_get(entry, "secrets"),
                          .has_more_roots = json_get_text(json_object_get(broker->config, "egress"), "ca_file") != NULL,
                          .mcp_servers = json_object_get(entry, "mcp_servers"),
                          .env = json_object_get(entry, "env"),
                          .preload = json_object_get(entry, "preload"),
                          .own_mounts = json_object_get(entry, "mounts") };
    if (secrets_check_hosts(self->secrets, self->network, err) < 0) {
        err->kind = ERR_INVALID;
        return error_wrap(err, "profiles.%s", name);
    }
    const char *environment = json_get_text(entry, "environment");
    if (environment && json_object_get(entry, "python"))
        return error_set(err, ERR_INVALID, "profiles.%s: give `python` or `environment`, not both", name);
    if (environment &&
        !(self->environment = environment_hold(environments_find(broker->environments, environment, err))))
        return -1;
    self->runtime = environment ? self->environment->runtime : languages_runtime(broker->languages, python, err);
    if (!self->runtime)
        return json_object_get(entry, "python") ? error_wrap(err, "profiles.%s.python", name) : -1;
    if (gather_mounts(self, broker, err) < 0)
        return error_wrap(err, "profiles.%s.mounts", name);
    return 0;
}

static json_t *source_of(const struct profile *self, const json_t *config, json_t *entry)
{
    const struct sandbox_limits *limits = &self->limits;
    return json_pack("[O O? IfIII b]", entry,
                     json_object_get(json_object_get(entry, "python") ? entry : config, "python"),
                     (json_int_t)limits->memory_mb, limits->cpus, (json_int_t)limits->processes,
                     (json_int_t)limits->disk_mb, (json_int_t)limits->contexts, self->durable);
}

static void release_environments(struct profiles *self)
{
    for (size_t i = 0; i < self->count; i++)
        environment_release(&(const struct environment *){ self->all[i].environment });
}

struct profiles *profiles_new(struct broker *broker, struct error *err)
{
    struct profiles *self = xnew(struct profiles);
    self->broker = broker;
    list_init(&self->variants);
    self->entries = json_loads(shipped_profiles, 0, NULL);
    json_object_update_recursive(self->entries, json_object_get(broker->config, "profiles"));
    self->sources = json_object();
    self->all = xcalloc(json_object_size(self->entries), sizeof(*self->all));
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (self->entries, name, entry) {
        if (fill_profile(&self->all[self->count++], broker, name, entry, err) < 0) {
            profiles_destroy(&self);
            break;
        }
        json_object_set_new(self->sources, name, source_of(&self->all[self->count - 1], broker->config, entry));
        self->all[self->count - 1].source = json_object_get(self->sources, name);
    }
    return self;
}

static void profiles_free(struct profiles *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->all[i].mounts);
    list_each (variant, &self->variants, struct variant, link) {
        free(variant->profile.mounts);
        free(variant);
    }
    free(self->all);
    json_decref(self->entries);
    json_decref(self->sources);
    free(self);
}

void profiles_destroy(struct profiles **pointer)
{
    struct profiles *self = take_ptr(pointer);
    if (self)
        release_environments(self);
    while (self) {
        struct profiles *earlier = self->earlier;
        profiles_free(self);
        self = earlier;
    }
}

void profiles_replace(struct profiles *self, struct profiles *next)
{
    if (json_equal(self->sources, next->sources)) {
        profiles_destroy(&next);
        return;
    }
    release_environments(self);
    /* The two trade contents. Variants stay where they are: each is found by the address of its own profile's name. */
    struct profiles was = *self;
    self->entries = next->entries;
    self->sources = next->sources;
    self->all = next->all;
    self->count = next->count;
    self->earlier = next;
    *next = was;
    list_init(&next->variants);
}

bool profiles_hold_the_like(const struct profiles *self, const struct profile *profile)
{
    return json_equal(json_object_get(self->sources, profile->name), profile->source);
}

bool profile_is_shipped(const char *name)
{
    json_auto_t *shipped = json_loads(shipped_profiles, 0, NULL);
    return json_object_get(shipped, name) != NULL;
}

bool profiles_exist(const struct profiles *self, const char *name)
{
    return json_object_get(self->entries, name) != NULL;
}

const struct profile *profiles_choose(const struct profiles *self, const struct principal *principal, const char *name,
                                      struct error *err)
{
    bool is_default = !name;
    if (!name)
        name = principal ? principal_default_profile(principal) : STANDARD;
    auto_buffer struct buffer usable = { 0 };
    for (size_t i = 0; i < self->count; i++) {
        if (principal && !principal_may_use_profile(principal, self->all[i].name))
            continue;
        if (strcmp(self->all[i].name, name) == 0)
            return &self->all[i];
        buffer_printf(&usable, "%s%s", usable.size ? ", " : "", self->all[i].name);
    }
    if (profiles_exist(self, name))
        error_set_code(err, ERR_FORBIDDEN, "profile_forbidden", "this key may not use the profile %s; it may use: %s",
                       name, buffer_text(&usable));
    else
        error_set_code(err, ERR_INVALID, "unknown_profile", "there is no profile %s%s; this key may use: %s", name,
                       is_default ? ", which is this key's default, in the server's configuration" : "",
                       usable.size ? usable.data : "none");
    return NULL;
}

const struct profile *profiles_resolve(struct profiles *self, const struct principal *principal, const char *name,
                                       const char *environment_name, struct error *err)
{
    const struct profile *base = profiles_choose(self, principal, name, err);
    if (!base || !environment_name)
        return base;
    const struct environment *environment = environments_find(self->broker->environments, environment_name, err);
    if (!environment) {
        /* The request's path names nothing that is missing: its body is at fault. */
        err->kind = err->kind == ERR_NOT_FOUND ? ERR_INVALID : err->kind;
        return NULL;
    }
    if (environment == base->environment)
        return base;
    list_each (variant, &self->variants, struct variant, link)
        if (variant->profile.name == base->name && variant->profile.environment == environment)
            return &variant->profile;
    auto_free struct variant *variant = xnew(struct variant);
    struct profile *profile = &variant->profile;
    *profile = *base;
    profile->environment = environment;
    profile->runtime = environment->runtime;
    profile->mount_count = 0;
    if (gather_mounts(profile, self->broker, err) < 0) {
        free(profile->mounts);
        return NULL;
    }
    list_append(&self->variants, &take_ptr(&variant)->link);
    return profile;
}

const struct profile *profiles_at(const struct profiles *self, size_t index)
{
    return index < self->count ? &self->all[index] : NULL;
}

static int check_lowered(const struct profile *self, const char *name, double wanted, double most, struct error *err)
{
    if (wanted <= most)
        return 0;
    return error_set_code(err, ERR_FORBIDDEN, "limit_too_high",
                          "limits.%s: the profile %s allows at most %.15g; a request can only lower its limits", name,
                          self->name, most);
}

int profile_limits(const struct profile *self, const json_t *requested, struct sandbox_limits *out, struct error *err)
{
    const struct sandbox_limits *most = &self->limits;
    *out = limits_over(most, requested);
    /* Files that the profile keeps in memory stay there, and keep their share of it. */
    if (!json_object_get(requested, "disk_mb") && most->disk_mb <= most->memory_mb && out->disk_mb >= out->memory_mb)
        out->disk_mb = (most->disk_mb * out->memory_mb + most->memory_mb - 1) / most->memory_mb;
    if (check_lowered(self, "memory_mb", (double)out->memory_mb, (double)most->memory_mb, err) < 0 ||
        check_lowered(self, "cpus", out->cpus, most->cpus, err) < 0 ||
        check_lowered(self, "processes", (double)out->processes, (double)most->processes, err) < 0 ||
        check_lowered(self, "disk_mb", (double)out->disk_mb, (double)most->disk_mb, err) < 0)
        return -1;
    return check_lowered(self, "contexts", (double)out->contexts, (double)most->contexts, err);
}

void profile_jail_spec(const struct profile *self, const struct sandbox_limits *limits, struct jail_spec *out)
{
    *out = (struct jail_spec){ .limits = { .memory_mb = limits->memory_mb,
                                           .cpus = limits->cpus,
                                           .processes = limits->processes,
                                           .disk_mb = limits->disk_mb },
                               .mounts = self->mounts,
                               .mount_count = self->mount_count,
                               .forbid_exec = self->forbid_programs,
                               .require_hard = self->require_hard_limits };
}

int profile_kernel_spec(const struct profile *self, const struct languages *languages, const char *language,
                        struct kernel_spec *out, struct error *err)
{
    const char *canonical = languages_canonical_name(languages, language);
    if (self->forbid_programs && canonical && strcmp(canonical, "python") != 0)
        return error_set_code(err, ERR_FORBIDDEN, "exec_forbidden",
                              "the profile %s forbids starting programs, so it runs Python only", self->name);
    if (self->environment && !self->environment->has_kernel && canonical && strcmp(canonical, "python") == 0)
        return error_set_code(err, ERR_INVALID, "language_not_installed",
                              "the image of the environment %s has no Python with ipykernel on its PATH, so it runs "
                              "commands (exec_command) but no cells. Its operator can add ipykernel to the image",
                              self->environment->name);
    if (languages_kernel(languages, self->runtime, language, out, err) < 0)
        return -1;
    env_for_kernel(self, &out->env);
    if (!out->python)
        return 0;
    out->allowed_imports = json_incref((json_t *)self->allowed_imports);
    const json_t *preload = self->preload || !self->environment ? self->preload : self->environment->preload;
    for (size_t i = 0; i < json_array_size(preload); i++)
        strings_add(&out->preload, json_string_value(json_array_get(preload, i)));
    return 0;
}

int profile_warm(const struct profile *self, const struct broker *broker, void (*done)(void *arg), void *arg,
                 struct error *err)
{
    struct jail_spec jail;
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    profile_jail_spec(self, &self->limits, &jail);
    if (profile_kernel_spec(self, broker->languages, "python", &kernel, err) < 0)
        return -1;
    kernel_host_warm(broker->kernels, &kernel, &jail, done, arg);
    return 0;
}

json_t *profile_server_names(const struct profile *self)
{
    json_t *names = json_array(), *settings = NULL;
    const char *name = NULL;
    json_object_foreach ((json_t *)self->mcp_servers, name, settings)
        json_array_append_new(names, json_string(name));
    return names;
}
