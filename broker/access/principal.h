/* principal.h: the holder of a key, and what that key was granted. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define KEY_ID_SIZE 72

/* Totals over a key's live sandboxes. Zero means no quota. */
struct quotas {
    int64_t sandboxes, memory_mb, disk_mb;
};

/* Read-only outside `access`. */
struct principal {
    char key_id[KEY_ID_SIZE]; /* What owns sandboxes, workspaces and receipts. Lasts across restarts. */
    char *name;
    bool admin;
    bool revoked;
    struct quotas quotas;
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
bool principal_may_use_profile(const struct principal *self, const char *profile);
/* The profile of a request that names none. */
const char *principal_default_profile(const struct principal *self);
