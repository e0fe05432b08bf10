#include "broker/sandboxes/record.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/environments/environments.h"
#include "broker/sandboxes/env.h"
#include "broker/workspaces/workspaces.h"
#include "sandbox/egress/egress.h"
#include "sandbox/egress/secrets.h"
#include "sandbox/wire/spec.h"

#include <stdio.h>
#include <string.h>

#define FORMAT_VERSION 1
/* For a sandbox that cannot sleep, and whose idle time nobody has set. */
#define DEFAULT_IDLE_S 3600

void record_init(struct sandbox_record *out, const json_t *config, const struct profile *profile)
{
    *out = (struct sandbox_record){ .profile = xstrdup(profile->name),
                                    .environment = xstrdup(profile->environment ? profile->environment->name : NULL),
                                    .home = SANDBOX_WORKSPACE,
                                    .limits = profile->limits,
                                    .created_us = clock_unix_us(),
                                    .network = egress_wanted(profile->network) };
    char random[33];
    random_hex(random, sizeof(random));
    snprintf(out->id, sizeof(out->id), "%.30s-%s", json_get_text(config, "node"), random);
    random_hex(out->access_token, sizeof(out->access_token));
}

static double setting(const json_t *config, const char *name)
{
    return json_get_number(json_object_get(config, "sandboxes"), name, 0);
}

static bool says(const json_t *object, const char *name, const char *value)
{
    const char *text = json_get_text(object, name);
    return text && strcmp(text, value) == 0;
}

static void set_lifetime(struct sandbox_record *self, double ttl_s, int64_t from_us)
{
    self->ttl_s = ttl_s;
    self->expires_us = ttl_s > 0 ? from_us + (int64_t)(ttl_s * 1000) * 1000 : 0;
}

int record_update(struct sandbox_record *self, const json_t *config, const json_t *args, int64_t from_us,
                  struct error *err)
{
    double most_s = setting(config, "max_ttl_s"), ttl_s = json_get_number(args, "ttl_s", 0);
    if (most_s > 0 && ttl_s > most_s)
        return error_set(err, ERR_INVALID, "ttl_s: the limit on this broker is %g s", most_s);
    if (!self->durable && json_get_number(args, "sleep_s", 0) > 0)
        return error_set(err, ERR_INVALID, "sleep_s: a sandbox that is not durable cannot sleep");
    if (ttl_s > 0)
        set_lifetime(self, ttl_s, from_us);
    self->idle_s = json_get_number(args, "idle_s", self->idle_s);
    /* Whoever sets an idle time has said what idleness should do. */
    self->sleep_s = json_get_number(args, "sleep_s", json_object_get(args, "idle_s") ? 0 : self->sleep_s);
    json_t *metadata = json_object_get(args, "metadata");
    if (metadata) {
        json_decref(self->metadata);
        self->metadata = json_copy(metadata);
    }
    return 0;
}

/* A limit that the request leaves out is lowered to the key's quota, rather than refused. */
static int choose_limits(struct sandbox_record *self, const struct profile *profile, const struct quotas *quotas,
                         const json_t *requested, struct error *err)
{
    json_auto_t *wanted = json_object();
    if (quotas->memory_mb && quotas->memory_mb < profile->limits.memory_mb)
        json_object_set_new(wanted, "memory_mb", json_integer(quotas->memory_mb));
    if (quotas->disk_mb && quotas->disk_mb < profile->limits.disk_mb)
        json_object_set_new(wanted, "disk_mb", json_integer(quotas->disk_mb));
    else if (self->workspace)
        json_object_set_new(wanted, "disk_mb", json_integer(profile->limits.disk_mb));
    json_object_update(wanted, (json_t *)requested);
    return profile_limits(profile, wanted, &self->limits, err);
}

static int take_secrets(struct sandbox_record *self, const struct profile *profile, json_t *secrets, struct error *err)
{
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const char *name = json_get_text(json_array_get(secrets, i), "name");
        if (json_object_get(self->env, name))
            return error_set(err, ERR_INVALID, "secrets: %s is in `env` too, where code could read it", name);
    }
    self->secrets = json_array_size(secrets) > 0 ? json_deep_copy(secrets) : NULL;
    return secrets_check_hosts(secrets, self->network ? profile->network : NULL, err);
}

int record_parse(struct sandbox_record *self, const json_t *config, const struct profile *profile,
                 const struct principal *owner, const json_t *args, struct error *err)
{
    self->key_id = xstrdup(owner->key_id);
    self->workspace = xstrdup(json_get_text(args, "workspace"));
    self->home = says(args, "home", SANDBOX_HOME) ? SANDBOX_HOME : SANDBOX_WORKSPACE;
    self->env = json_copy(json_object_get(args, "env"));
    self->network &= !json_is_false(json_object_get(args, "network"));
    self->narrowing = json_deep_copy(json_object_get(args, "narrow_network"));
    if (take_secrets(self, profile, json_object_get(args, "secrets"), err) < 0)
        return -1;
    self->pauses_on_expiry = says(args, "on_expiry", "pause");
    self->resumes_on_use = json_get_bool(args, "resume_on_use");
    self->public_ports = json_get_bool(args, "public_ports");
    if (self->public_ports && !json_get_bool(json_object_get(config, "ports"), "allow_public"))
        return error_set(err, ERR_FORBIDDEN, "public_ports: the setting ports.allow_public is off on this broker");
    self->durable = profile->durable && !json_is_false(json_object_get(args, "durable"));
    if (!profile->durable && json_get_bool(args, "durable"))
        return error_set(err, ERR_FORBIDDEN, "durable: the profile %s keeps its sandboxes off the disk", profile->name);
    if (json_object_get(json_object_get(config, "sandboxes"), "idle_s"))
        self->idle_s = setting(config, "idle_s");
    else if (self->durable)
        self->sleep_s = setting(config, "sleep_s");
    else
        self->idle_s = DEFAULT_IDLE_S;
    set_lifetime(self, setting(config, "max_ttl_s"), self->created_us);
    if (choose_limits(self, profile, &owner->quotas, json_object_get(args, "limits"), err) < 0)
        return -1;
    return record_update(self, config, args, self->created_us, err);
}

void record_free(struct sandbox_record *self)
{
    free(self->key_id);
    free(self->profile);
    free(self->environment);
    free(self->workspace);
    json_decref(self->env);
    json_decref(self->secrets);
    json_decref(self->narrowing);
    json_decref(self->metadata);
    json_decref(self->ports);
    *self = (struct sandbox_record){ 0 };
}

json_t *record_to_json(const struct sandbox_record *self)
{
    const struct sandbox_limits *limits = &self->limits;
    json_t *stored = json_pack(
        "{si ss ss ss ss ss* ss* ss so* so* s{sI sf sI sI sI} sf sf sI sI sI sb sb sb sf sb sb sO* sb}", "version",
        FORMAT_VERSION, "id", self->id, "access_token", self->access_token, "key_id", self->key_id, "profile",
        self->profile, "environment", self->environment, "workspace", self->workspace, "home", self->home, "env",
        json_copy(self->env), "metadata", json_copy(self->metadata), "limits", "memory_mb",
        (json_int_t)limits->memory_mb, "cpus", limits->cpus, "processes", (json_int_t)limits->processes, "disk_mb",
        (json_int_t)limits->disk_mb, "contexts", (json_int_t)limits->contexts, "ttl_s", self->ttl_s, "idle_s",
        self->idle_s, "created_us", (json_int_t)self->created_us, "expires_us", (json_int_t)self->expires_us,
        "paused_us", (json_int_t)self->paused_us, "network", self->network, "is_default", self->is_default,
        "pauses_on_expiry", self->pauses_on_expiry, "sleep_s", self->sleep_s, "durable", self->durable,
        "resumes_on_use", self->resumes_on_use, "ports", self->ports, "public_ports", self->public_ports);
    json_object_update_new(stored, json_pack("{so* sO*}", "secrets",
                                             self->secrets ? secrets_without_values(self->secrets) : NULL,
                                             "narrow_network", self->narrowing));
    return stored;
}

static int check_every_limit(const json_t *limits, struct error *err)
{
    for (const struct field *field = limit_fields; field->name; field++) {
        if (!json_object_get(limits, field->name))
            return error_set(err, ERR_INVALID, "%s is missing", field->name);
    }
    return 0;
}

static const struct field label_field = { .type = FIELD_STRING };
static const struct field port_fields[] = {
    { "token", FIELD_STRING, .required = true, .min = SANDBOX_TOKEN_SIZE - 1, .max = SANDBOX_TOKEN_SIZE - 1 },
    { "public", FIELD_BOOLEAN, .required = true },
    { 0 },
};
static const struct field stored_fields[] = {
    { "version", FIELD_INTEGER, .required = true },
    { "id", FIELD_STRING, .required = true, .min = 1, .max = SANDBOX_ID_SIZE - 1 },
    { "access_token", FIELD_STRING, .required = true, .min = SANDBOX_TOKEN_SIZE - 1, .max = SANDBOX_TOKEN_SIZE - 1 },
    { "key_id", FIELD_STRING, .required = true },
    { "profile", FIELD_STRING, .required = true },
    { "environment", FIELD_STRING, .check = check_environment_name },
    { "workspace", FIELD_STRING, .check = check_workspace_name },
    { "home", FIELD_STRING, .required = true,
      .choices = (const char *const[]){ SANDBOX_WORKSPACE, SANDBOX_HOME, NULL } },
    ENV_FIELD,
    { "secrets", FIELD_ARRAY, .item = &shown_secret_field },
    NARROWING_FIELD,
    { "metadata", FIELD_MAP, .item = &label_field },
    { "limits", FIELD_OBJECT, .required = true, .fields = limit_fields, .check = check_every_limit },
    { "ttl_s", FIELD_NUMBER, .required = true },
    { "idle_s", FIELD_NUMBER, .required = true },
    { "created_us", FIELD_INTEGER, .required = true },
    { "expires_us", FIELD_INTEGER, .required = true },
    { "paused_us", FIELD_INTEGER, .required = true },
    { "network", FIELD_BOOLEAN, .required = true },
    { "is_default", FIELD_BOOLEAN, .required = true },
    { "pauses_on_expiry", FIELD_BOOLEAN, .required = true },
    { "sleep_s", FIELD_NUMBER, .required = true },
    { "durable", FIELD_BOOLEAN, .required = true },
    { "resumes_on_use", FIELD_BOOLEAN, .required = true },
    { "ports", MAP_OF(.type = FIELD_OBJECT, .fields = port_fields) },
    { .name = "public_ports", .type = FIELD_BOOLEAN },
    { 0 },
};

int record_from_json(struct sandbox_record *out, const json_t *stored, struct error *err)
{
    if (json_get_integer(stored, "version", 0) != FORMAT_VERSION)
        return error_set(err, ERR_INVALID, "a sandbox's record: this release reads only version %d", FORMAT_VERSION);
    json_auto_t *own = json_copy((json_t *)stored);
    if (schema_check(stored_fields, own, NULL, err) < 0)
        return error_wrap(err, "a sandbox's record");
    const json_t *limits = json_object_get(own, "limits");
    *out = (struct sandbox_record){ .key_id = xstrdup(json_get_text(own, "key_id")),
                                    .profile = xstrdup(json_get_text(own, "profile")),
                                    .environment = xstrdup(json_get_text(own, "environment")),
                                    .workspace = xstrdup(json_get_text(own, "workspace")),
                                    .home = says(own, "home", SANDBOX_HOME) ? SANDBOX_HOME : SANDBOX_WORKSPACE,
                                    .env = json_incref(json_object_get(own, "env")),
                                    .secrets = json_incref(json_object_get(own, "secrets")),
                                    .narrowing = json_incref(json_object_get(own, "narrow_network")),
                                    .metadata = json_incref(json_object_get(own, "metadata")),
                                    .ports = json_incref(json_object_get(own, "ports")),
                                    .public_ports = json_get_bool(own, "public_ports"),
                                    .limits = { .memory_mb = json_get_integer(limits, "memory_mb", 0),
                                                .cpus = json_get_number(limits, "cpus", 0),
                                                .processes = json_get_integer(limits, "processes", 0),
                                                .disk_mb = json_get_integer(limits, "disk_mb", 0),
                                                .contexts = json_get_integer(limits, "contexts", 0) },
                                    .ttl_s = json_get_number(own, "ttl_s", 0),
                                    .idle_s = json_get_number(own, "idle_s", 0),
                                    .created_us = json_get_integer(own, "created_us", 0),
                                    .expires_us = json_get_integer(own, "expires_us", 0),
                                    .paused_us = json_get_integer(own, "paused_us", 0),
                                    .network = json_get_bool(own, "network"),
                                    .sleep_s = json_get_number(own, "sleep_s", 0),
                                    .durable = json_get_bool(own, "durable"),
                                    .resumes_on_use = json_get_bool(own, "resumes_on_use"),
                                    .is_default = json_get_bool(own, "is_default"),
                                    .pauses_on_expiry = json_get_bool(own, "pauses_on_expiry") };
    snprintf(out->id, sizeof(out->id), "%s", json_get_text(own, "id"));
    snprintf(out->access_token, sizeof(out->access_token), "%s", json_get_text(own, "access_token"));
    return 0;
}

json_t *record_settings(const struct sandbox_record *self, const struct profile *profile)
{
    /* Only limits that were lowered, so that the rest follow the profile of whichever broker it starts on. */
    const struct sandbox_limits *own = &self->limits, *most = &profile->limits;
    json_t *limits = json_object();
    if (own->memory_mb < most->memory_mb)
        json_object_set_new(limits, "memory_mb", json_integer(own->memory_mb));
    if (own->cpus < most->cpus)
        json_object_set_new(limits, "cpus", json_real(own->cpus));
    if (own->processes < most->processes)
        json_object_set_new(limits, "processes", json_integer(own->processes));
    if (own->disk_mb < most->disk_mb)
        json_object_set_new(limits, "disk_mb", json_integer(own->disk_mb));
    if (own->contexts < most->contexts)
        json_object_set_new(limits, "contexts", json_integer(own->contexts));
    return json_pack("{ss ss* ss so* so sb so*}", "profile", self->profile, "environment", self->environment, "home",
                     self->home, "env", json_copy(self->env), "limits", limits, "network", self->network,
                     "narrow_network", json_deep_copy(self->narrowing));
}

json_t *record_fork_args(const struct sandbox_record *self, const struct profile *profile)
{
    json_t *args = record_settings(self, profile);
    json_object_update_new(args, json_pack("{so* sf sf sf sb ss sb}", "metadata", json_copy(self->metadata), "ttl_s",
                                           self->ttl_s, "idle_s", self->idle_s, "sleep_s", self->sleep_s, "durable",
                                           self->durable, "on_expiry", self->pauses_on_expiry ? "pause" : "end",
                                           "resume_on_use", self->resumes_on_use));
    if (self->secrets && self->network)
        json_object_set_new(args, "secrets", json_deep_copy(self->secrets));
    return args;
}

char *record_folder(const struct sandbox_record *self, const char *cwd)
{
    return cwd && *cwd != '/' ? xasprintf("%s/%s", self->home, cwd) : xstrdup(cwd ? cwd : self->home);
}

bool record_suits_ready_kernels(const struct sandbox_record *self)
{
    return strcmp(self->home, SANDBOX_WORKSPACE) == 0 && json_object_size(self->env) == 0;
}
