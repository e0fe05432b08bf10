#include "broker/sandboxes/sandbox_private.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/sandboxes/leftovers.h"
#include "broker/store/store.h"
#include "kernel_mgr/context/context.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/egress.h"

#include <stdio.h>
#include <string.h>

#define MAX_NOTICES 16

struct sandbox *sandbox_new(struct broker *broker, const struct profile *profile, const struct sandbox_limits *limits)
{
    struct sandbox_private *inner = xnew(struct sandbox_private);
    struct sandbox *self = &inner->sandbox;
    *self = (struct sandbox){ .broker = broker,
                              .profile = profile,
                              .limits = *limits,
                              .home = SANDBOX_WORKSPACE,
                              .env = json_object(),
                              .metadata = json_object(),
                              .leftovers = leftovers_new(broker->loop),
                              .internals = inner };
    char random[33];
    random_hex(random, sizeof(random));
    snprintf(self->id, sizeof(self->id), "%.30s-%s", json_get_text(broker->config, "node"), random);
    random_hex(self->access_token, sizeof(self->access_token));
    inner->references = 1;
    inner->network = egress_wanted(profile->network) ? profile->network : NULL;

    list_init(&inner->link);
    list_init(&inner->observers);
    list_init(&inner->contexts);
    return self;
}

void sandbox_claim(struct sandbox *self, struct principal *owner, const json_t *args)
{
    const char *home = json_get_text(args, "home");
    self->owner = principal_ref(owner);
    self->home = home && strcmp(home, SANDBOX_HOME) == 0 ? SANDBOX_HOME : SANDBOX_WORKSPACE;
    json_object_update(self->env, json_object_get(args, "env"));
    json_object_update(self->metadata, json_object_get(args, "metadata"));
    sandbox_clock_claim(self, args);
    if (json_is_false(json_object_get(args, "network")))
        self->internals->network = NULL;

    bool moved = strcmp(self->home, SANDBOX_WORKSPACE) != 0;
    if (self->internals->spare && (moved || json_object_size(self->env) > 0)) {
        json_auto_t *changes = moved ? json_pack("{ss}", "HOME", self->home) : json_object();
        json_object_update(changes, self->env);
        context_set_env(self->internals->spare, changes, moved ? self->home : NULL);
    }
}

struct sandbox *sandbox_ref(struct sandbox *self)
{
    self->internals->references++;
    return self;
}

void sandbox_unref(struct sandbox **pointer)
{
    struct sandbox *self = take_ptr(pointer);
    if (!self || --self->internals->references > 0)
        return;
    struct sandbox_private *inner = self->internals;
    timer_destroy(&inner->clock);
    leftovers_destroy(&self->leftovers);
    principal_unref(&self->owner);
    json_decref(self->env);
    json_decref(self->metadata);
    json_decref(inner->enforced);
    notices_free(&inner->notices);
    free(inner->workspace_name);
    free(inner);
}

void sandbox_observe(struct sandbox *self, struct sandbox_observer *observer)
{
    list_append(&self->internals->observers, &observer->link);
}

void sandbox_tell_observers(struct sandbox *self)
{
    /* An observer may remove any other, so each is taken from a list that stays sound. */
    struct sandbox *held = sandbox_ref(self);
    struct list *observers = &self->internals->observers, waiting;
    list_init(&waiting);
    list_append(observers, &waiting);
    list_remove(observers);
    for (struct sandbox_observer *observer = NULL; (observer = list_first(&waiting, struct sandbox_observer, link));) {
        list_remove(&observer->link);
        if (self->state != SANDBOX_ENDED)
            list_append(observers, &observer->link);
        observer->changed(observer, self);
    }
    sandbox_unref(&held);
}

int sandbox_check_alive(const struct sandbox *self, struct error *err)
{
    if (self->state != SANDBOX_ENDED)
        return 0;
    *err = self->internals->end_error;
    return -1;
}

const json_t *sandbox_network(const struct sandbox *self)
{
    return self->internals->network;
}

struct file_root sandbox_file_root(const struct sandbox *self)
{
    return (struct file_root){ .loop = self->broker->loop,
                               .fd = jail_root_fd(self->jail),
                               .uid = jail_host_uid(self->jail),
                               .gid = jail_host_gid(self->jail) };
}

json_t *sandbox_variables(const struct sandbox *self)
{
    json_t *variables = profile_environment(self->profile, self->home);
    if (self->internals->network)
        json_object_update_new(variables, egress_environment(self->internals->network));
    profile_cap_threads(variables, &self->limits);
    json_object_update(variables, self->env);
    return variables;
}

void sandbox_environment(const struct sandbox *self, const json_t *call_env, struct strings *out)
{
    json_auto_t *variables = sandbox_variables(self);
    json_object_update(variables, (json_t *)call_env);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (variables, name, value)
        strings_addf(out, "%s=%s", name, json_string_value(value));
}

void sandbox_add_notice(struct sandbox *self, enum notice_code code, const char *sentence)
{
    if (self->internals->notices.count < MAX_NOTICES)
        notices_append_once(&self->internals->notices, (struct notice){ code, json_text(sentence), false });
}

void sandbox_take_notices(struct sandbox *self, struct notices *notices)
{
    notices_move(notices, &self->internals->notices);
}

bool sandbox_take_state_lost(struct sandbox *self)
{
    bool lost = self->internals->state_lost;
    self->internals->state_lost = false;
    return lost;
}

static json_t *timestamp(int64_t unix_us)
{
    char text[TIMESTAMP_SIZE];
    clock_format(text, unix_us);
    return json_string(text);
}

/* Whole numbers stay whole, as the caller wrote them. */
static json_t *amount_or_null(double amount)
{
    if (amount == 0)
        return json_null();
    return (double)(json_int_t)amount == amount ? json_integer((json_int_t)amount) : json_real(amount);
}

static json_t *expiry(const struct sandbox_private *inner)
{
    if (!inner->expires_ms)
        return json_null();
    if (inner->sandbox.state != SANDBOX_PAUSED)
        return timestamp(inner->expires_us);
    return timestamp(clock_unix_us() + ((int64_t)inner->expires_ms - (int64_t)inner->paused_ms) * 1000);
}

json_t *sandbox_describe(const struct sandbox *self)
{
    static const char *const state_names[] = { "starting", "running", "paused", "ended" };
    const struct sandbox_private *inner = self->internals;
    const struct sandbox_limits *limits = &self->limits;
    json_t *description =
        json_pack("{ss ss ss ss ss? ss sb so so so so so s{sI so sI sI sI} sO? sb}", "sandbox_id", self->id, "state",
                  state_names[self->state], "key_id", self->owner->key_id, "profile", self->profile->name, "workspace",
                  inner->workspace_name, "home", self->home, "is_default", inner->is_default, "metadata",
                  json_copy(self->metadata), "created_at", timestamp(inner->created_us), "expires_at", expiry(inner),
                  "ttl_s", amount_or_null(inner->ttl_s), "idle_s", amount_or_null(inner->idle_s), "limits", "memory_mb",
                  (json_int_t)limits->memory_mb, "cpus", amount_or_null(limits->cpus), "processes",
                  (json_int_t)limits->processes, "disk_mb", (json_int_t)limits->disk_mb, "contexts",
                  (json_int_t)limits->contexts, "enforced", inner->enforced, "network", inner->network != NULL);
    if (self->state == SANDBOX_ENDED)
        json_object_update_new(description,
                               json_pack("{ss so so}", "reason", inner->end_reason, "message",
                                         json_text(inner->end_error.message), "ended_at", timestamp(inner->ended_us)));
    return description;
}

void sandbox_record(const struct sandbox *self)
{
    bool live = self->state != SANDBOX_ENDED;
    struct store *store = self->broker->store;
    if (store_is_temporary(store) && (live || self->broker->draining))
        return;
    json_auto_t *description = sandbox_describe(self);
    if (live)
        json_object_update_new(
            description, json_pack("{ss ss so sn}", "state", "ended", "reason", "broker_died", "message",
                                   json_textf("sandbox %s has ended: the broker was killed", self->id), "ended_at"));
    store_put_sandbox(store, self->id, self->owner->key_id, description, live);
}
