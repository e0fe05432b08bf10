#include "broker/reload.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/audit/audit.h"
#include "broker/calls/calls.h"
#include "broker/config.h"
#include "broker/jobs/jobs.h"
#include "broker/languages/interpreter.h"
#include "broker/languages/languages.h"
#include "broker/sandboxes/registry.h"
#include "broker/snapshots/snapshots.h"
#include "broker/store/store.h"
#include "broker/workspaces/workspaces.h"

#include <string.h>
#include <sys/stat.h>

/* Sections and settings that are read at each use, or that `apply` hands on. Whatever is not listed needs a restart,
 * so that a new setting can never be reported as applied while its module goes on with the old value. */
static const char *const live_settings[] = {
    "access",
    "audit",
    "drain_s",
    "drain_waits_for",
    "environments",
    "http.allowed_hosts",
    "http.allowed_origins",
    "jobs.concurrency",
    "jobs.max_timeout_s",
    "jobs.max_wait_s",
    "jobs.output_bytes",
    "jobs.piston_key",
    "jobs.queue",
    "limits",
    "log_level",
    "mcp",
    "ports",
    "profiles",
    "python",
    "requests.code_bytes",
    "sandboxes",
    "snapshots",
    "workspaces",
};

struct new_python {
    struct list link;
    char *setting;
    const char *request; /* In the new config. NULL is the distribution's. */
    struct interpreter found;
    bool is_found;
};

struct reload {
    struct broker *broker;
    struct reload_source *source;
    json_t *config, *changed;
    struct list pythons;
    struct error err;
    broker_reloaded_fn *done;
    void *arg;
};

/* Steals `reply`, which is NULL after a failure. */
static void finish(struct reload *self, json_t *reply)
{
    self->source->is_being_read = false;
    if (!reply)
        error_wrap(&self->err, "nothing was changed");
    self->done(self->arg, reply, reply ? NULL : &self->err);
    list_each (python, &self->pythons, struct new_python, link) {
        if (python->is_found)
            interpreter_free(&python->found);
        free(python->setting);
        free(python);
    }
    json_decref(reply);
    json_decref(self->config);
    json_decref(self->changed);
    free(self);
}

/* Adds the names of the members that differ, going one level into sections. */
static void compare(json_t *before, json_t *after, const char *section, json_t *changed)
{
    json_auto_t *both = json_copy(after);
    json_object_update_missing(both, before);
    const char *name;
    json_t *value;
    json_object_foreach (both, name, value) {
        json_t *old = json_object_get(before, name), *new = json_object_get(after, name);
        if (!section && json_is_object(value))
            compare(old, new, name, changed);
        else if (!json_equal(old, new))
            json_array_append_new(changed, section ? json_textf("%s.%s", section, name) : json_text(name));
    }
}

static bool is_live(const char *setting)
{
    for (size_t i = 0; i < COUNT_OF(live_settings); i++) {
        size_t size = strlen(live_settings[i]);
        if (strncmp(setting, live_settings[i], size) == 0 && (setting[size] == '\0' || setting[size] == '.'))
            return true;
    }
    return false;
}

static int check_all_are_live(const json_t *changed, struct error *err)
{
    auto_buffer struct buffer fixed = { 0 };
    for (size_t i = 0; i < json_array_size(changed); i++) {
        const char *setting = json_string_value(json_array_get(changed, i));
        if (!is_live(setting))
            buffer_printf(&fixed, "%s%s", fixed.size ? ", " : "", setting);
    }
    if (fixed.size == 0)
        return 0;
    return error_set_code(err, ERR_CONFLICT, "restart_needed",
                          "only a restart can change %s. Restart the server, or undo that and reload the rest",
                          fixed.data);
}

/* In place, since modules keep pointers to their sections. */
static void overwrite(json_t *config, const json_t *next, const char *setting)
{
    auto_free char *section = xmemdup(setting, strcspn(setting, "."));
    const char *name = setting[strlen(section)] ? setting + strlen(section) + 1 : section;
    json_t *parent = name == section ? config : json_object_get(config, section);
    json_t *value = json_object_get(name == section ? next : json_object_get(next, section), name);
    if (value)
        json_object_set(parent, name, value);
    else
        json_object_del(parent, name);
}

static void note_outdated_sandboxes(const struct broker *broker, struct notices *notices)
{
    size_t count = 0;
    for (const struct sandbox *sandbox = NULL; (sandbox = registry_next(broker->registry, sandbox));)
        count += sandbox->state != SANDBOX_SLEEPING && !profiles_hold_the_like(broker->profiles, sandbox->profile);
    if (count > 0)
        notices_add(notices, NOTICE_PROFILE_OUTDATED,
                    "%zu live sandbox%s an earlier profile's limits, mounts, network and secrets until %s sleep%s or "
                    "end%s: see `cellblock sandboxes sleep`.",
                    count, count == 1 ? " keeps" : "es keep", count == 1 ? "it" : "they", count == 1 ? "s" : "",
                    count == 1 ? "s" : "");
}

/* Nothing here can fail. */
static json_t *apply(struct reload *self, struct profiles *profiles)
{
    struct broker *broker = self->broker;
    json_t *config = broker->config;
    for (size_t i = 0; i < json_array_size(self->changed); i++)
        overwrite(config, self->config, json_string_value(json_array_get(self->changed, i)));
    config_set_log_level(config, LOG_LEVEL_INFO);
    profiles_replace(broker->profiles, profiles);
    access_configure(broker->access, json_object_get(config, "access"));
    calls_cancel_withdrawn(broker->calls);
    audit_configure(broker->audit, json_object_get(config, "audit"));
    workspaces_configure(broker->workspaces, json_object_get(config, "workspaces"));
    snapshots_configure(broker->snapshots, json_object_get(config, "snapshots"));
    jobs_reconfigure(broker->jobs);
    registry_warm(broker->registry, (size_t)json_get_integer(json_object_get(config, "sandboxes"), "pool", 0));

    auto_notices struct notices notices = { 0 };
    keys_note_missing_profiles(broker->access, &notices);
    note_outdated_sandboxes(broker, &notices);
    return notices_put(&notices, json_pack("{sO}", "changed", self->changed));
}

static void on_pythons_found(void *arg)
{
    struct reload *self = arg;
    struct broker *broker = self->broker;
    if (broker->draining)
        error_set_code(&self->err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    if (self->err.kind != ERR_NONE ||
        access_check_settings(broker->access, json_object_get(self->config, "access"), &self->err) < 0) {
        finish(self, NULL);
        return;
    }
    list_each (python, &self->pythons, struct new_python, link)
        languages_adopt_runtime(broker->languages, python->request, &python->found);
    struct broker as_it_would_be = *broker;
    as_it_would_be.config = self->config;
    struct profiles *profiles = profiles_new(&as_it_would_be, &self->err);
    if (!profiles)
        self->err.kind = ERR_INVALID;
    finish(self, profiles ? apply(self, profiles) : NULL);
}

static void find_pythons(void *arg)
{
    struct reload *self = arg;
    struct error err;
    list_each (python, &self->pythons, struct new_python, link) {
        python->is_found = interpreter_find(python->request, &python->found, &err) == 0;
        if (!python->is_found) {
            error_set(&self->err, ERR_INVALID, "%s: %s", python->setting, err.message);
            return;
        }
    }
}

/* Asking an interpreter about itself means running it, which the loop must not wait for. Steals `setting`. */
static void note_python(struct reload *self, char *setting, const char *request)
{
    if (languages_have_runtime(self->broker->languages, request)) {
        free(setting);
        return;
    }
    struct new_python *python = xnew(struct new_python);
    *python = (struct new_python){ .setting = setting, .request = request };
    list_append(&self->pythons, &python->link);
}

static void on_read(void *arg)
{
    struct reload *self = arg;
    if (self->err.kind == ERR_NONE)
        compare(self->broker->config, self->config, NULL, self->changed);
    if (self->err.kind != ERR_NONE || check_all_are_live(self->changed, &self->err) < 0) {
        finish(self, NULL);
        return;
    }
    if (json_object_get(self->config, "python") || json_object_get(self->broker->config, "python"))
        note_python(self, xstrdup("python"), json_get_text(self->config, "python"));
    const char *name;
    json_t *profile;
    json_object_foreach (json_object_get(self->config, "profiles"), name, profile) {
        if (json_object_get(profile, "python"))
            note_python(self, xasprintf("profiles.%s.python", name), json_get_text(profile, "python"));
    }
    pool_run(self->broker->loop, find_pythons, on_pythons_found, self);
}

static void read_file(void *arg)
{
    struct reload *self = arg;
    struct error err;
    struct stat file;
    if (stat(self->source->path, &file) == 0 && !S_ISREG(file.st_mode))
        error_set(&self->err, ERR_INVALID, "%s is not a regular file, so it cannot be read again", self->source->path);
    else if (!(self->config = self->source->load(self->source, &err)) ||
             config_check_state_is_hidden(self->config, store_folder(self->broker->store), &err) < 0)
        self->err = err;
}

void reload_begin(struct broker *broker, struct reload_source *source, broker_reloaded_fn *done, void *arg)
{
    if (!source->path || source->is_being_read) {
        struct error err;
        error_set(&err, ERR_CONFLICT, "%s",
                  source->path ? "another reload is under way; try again when it has answered"
                               : "the server was started without --config, so there is no file to read again");
        done(arg, NULL, &err);
        return;
    }
    source->is_being_read = true;
    struct reload *self = xnew(struct reload);
    *self = (struct reload){ .broker = broker, .source = source, .changed = json_array(), .done = done, .arg = arg };
    list_init(&self->pythons);
    pool_run(broker->loop, read_file, on_read, self);
}
