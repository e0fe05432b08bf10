/* principal.h: the holder of a key, and what that key was granted. */
#pragma once

#include "base/error.h"
#include "broker/access/cpu_use.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define KEY_ID_SIZE 72

/* Zero means no quota. */
struct quotas {
    int64_t sandboxes, memory_mb, disk_mb; /* Totals over a key's live sandboxes. */
    int64_t cpu_us;
    enum cpu_period cpu_period;
};

/* Read-only outside `access`. */
struct principal {
    char key_id[KEY_ID_SIZE]; /* What owns sandboxes, workspaces and receipts. Lasts across restarts. */
    char *name;
    bool admin;
    bool revoked;
    bool withdrawn;     /* It has been taken out of the config file, and may come back. */
    int64_t expires_us; /* INT64_MAX for never. */
    struct quotas quotas;
    struct cpu_use cpu_use;
    bool has_unwritten_cpu_use;
    json_t *profiles; /* Names that it may use; the first is its default. NULL for the admin, who may use all. */

    struct policy *policy;
    json_t *description;
    unsigned references;
};

/* `description` is {key_id, name, admin, policy, profiles, quotas, ...} and is referenced. */
struct principal *principal_new(json_t *description);
void principal_update(struct principal *self, json_t *description);
struct principal *principal_ref(struct principal *self);
/* Clears the pointer. Safe on NULL. */
void principal_unref(struct principal **self);
/* Fails with 401 if the key is revoked, withdrawn or expired. */
MUST_USE int principal_check_standing(const struct principal *self, struct error *err);
/* Fails with `quota_exceeded`: 429 until the period ends, or 403 if there is no period. */
MUST_USE int principal_check_cpu_budget(const struct principal *self, struct error *err);
bool principal_may_use_profile(const struct principal *self, const char *profile);
/* The profile of a request that names none. */
const char *principal_default_profile(const struct principal *self);
