#include "broker/access/principal.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/policy.h"

#include <stdio.h>
#include <string.h>

struct principal *principal_new(json_t *description)
{
    struct principal *self = xnew(struct principal);
    self->references = 1;
    snprintf(self->key_id, sizeof(self->key_id), "%s", json_get_text(description, "key_id"));
    principal_update(self, description);
    return self;
}

void principal_update(struct principal *self, json_t *description)
{
    json_t *policy = json_object_get(description, "policy");
    /* An unchanged policy keeps its rate windows. */
    if (!self->policy || !json_equal(policy, json_object_get(self->description, "policy"))) {
        policy_destroy(&self->policy);
        self->policy = policy_new(policy);
    }
    json_incref(description);
    json_decref(self->description);
    self->description = description;

    const char *name = json_get_text(description, "name");
    free(self->name);
    self->name = xstrdup(name ? name : self->key_id);
    self->admin = json_get_bool(description, "admin");
    self->revoked |= json_get_text(description, "revoked_at") != NULL;
    self->profiles = self->admin ? NULL : json_object_get(description, "profiles");
    const json_t *quotas = json_object_get(description, "quotas");
    self->quotas = (struct quotas){
        .sandboxes = json_get_integer(quotas, "sandboxes", 0),
        .memory_mb = json_get_integer(quotas, "memory_mb", 0),
        .disk_mb = json_get_integer(quotas, "disk_mb", 0),
        .cpu_us = (int64_t)(json_get_number(quotas, "cpu_s", 0) * 1e6),
    };
    const char *period = json_get_text(quotas, "cpu_per"), *expires_at = json_get_text(description, "expires_at");
    for (enum cpu_period each = 0; period && each < CPU_PERIOD_COUNT; each++) {
        if (strcmp(period, cpu_period_names[each]) == 0)
            self->quotas.cpu_period = each;
    }
    self->expires_us = INT64_MAX;
    if (expires_at && !clock_parse(expires_at, &self->expires_us))
        self->expires_us = 0;
}

int principal_check_standing(const struct principal *self, struct error *err)
{
    if (self->revoked)
        return error_set(err, ERR_UNAUTHENTICATED, "this key has been revoked");
    if (self->withdrawn)
        return error_set(err, ERR_UNAUTHENTICATED, "this key has been taken out of the server's configuration");
    if (clock_unix_us() >= self->expires_us)
        return error_set_code(err, ERR_UNAUTHENTICATED, "key_expired", "this key expired at %s",
                              json_get_text(self->description, "expires_at"));
    return 0;
}

int principal_check_cpu_budget(const struct principal *self, struct error *err)
{
    enum cpu_period period = self->quotas.cpu_period;
    int64_t now_us = clock_unix_us();
    if (self->quotas.cpu_us == 0 || cpu_use_in(&self->cpu_use, period, now_us) < self->quotas.cpu_us)
        return 0;
    double budget_s = (double)self->quotas.cpu_us / 1e6;
    if (period == CPU_PERIOD_EVER)
        return error_set_code(err, ERR_FORBIDDEN, "quota_exceeded",
                              "this key has used up its CPU budget of %g s, which only an admin can raise", budget_s);
    int64_t end_us = cpu_period_end_us(period, now_us);
    char end[TIMESTAMP_SIZE];
    clock_format(end, end_us);
    error_set_code(err, ERR_RATE_LIMITED, "quota_exceeded",
                   "this key has used up its CPU budget of %g s a %s, which starts again on %.10s (UTC)", budget_s,
                   cpu_period_names[period], end);
    err->retry_after_s = (int)((end_us - now_us) / 1000000) + 1;
    return -1;
}

struct principal *principal_ref(struct principal *self)
{
    self->references++;
    return self;
}

void principal_unref(struct principal **self)
{
    struct principal *principal = take_ptr(self);
    if (!principal || --principal->references > 0)
        return;
    policy_destroy(&principal->policy);
    json_decref(principal->description);
    free(principal->name);
    free(principal);
}

bool principal_may_use_profile(const struct principal *self, const char *profile)
{
    for (size_t i = 0; i < json_array_size(self->profiles); i++) {
        const char *allowed = json_string_value(json_array_get(self->profiles, i));
        if (allowed && strcmp(allowed, profile) == 0)
            return true;
    }
    return self->admin;
}

const char *principal_default_profile(const struct principal *self)
{
    const char *first = json_string_value(json_array_get(self->profiles, 0));
    return first ? first : "standard";
}
