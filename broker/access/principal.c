#include "broker/access/principal.h"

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
    };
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
