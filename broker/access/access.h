/* access.h: who is calling, and whether they may. Keys are held in memory, so no check waits for the disk.
 * Loop thread only. No callback runs inside the call that it answers. */
#pragma once

#include "base/schema.h"

#include <stdint.h>
#include <uv.h>

#define KEY_ID_SIZE 72
#define ADMIN_KEY_ID "admin"

struct access;
struct approval;
struct store;

/* Totals over a key's live sandboxes. Zero means no quota. */
struct quotas {
    int64_t sandboxes, memory_mb, disk_mb;
};

/* Read-only outside this folder. */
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

struct principal *principal_ref(struct principal *self);
/* Clears the pointer. Safe on NULL. */
void principal_unref(struct principal **self);
bool principal_may_use_profile(const struct principal *self, const char *profile);
/* The profile of a request that names none. */
const char *principal_default_profile(const struct principal *self);

/* The config file's `access` section: {keys: [...], approval_timeout_s}. */
extern const struct field access_settings[];

struct access_options {
    uv_loop_t *loop;
    struct store *store;
    const json_t *settings; /* Checked against access_settings; NULL for the defaults. */
    /* For the names in policies and keys. */
    bool (*operation_exists)(void *arg, const char *name);
    bool (*profile_exists)(void *arg, const char *name);
    /* Optional. The key no longer authenticates: end its sandboxes. */
    void (*revoked)(void *arg, struct principal *principal);
    void *arg;
};

/* Checks what the schema cannot: that the declared keys differ, and name only what exists. It needs no loop or store.
 * `fault_path` receives the steps from the section to the fault. Settings must pass this before access_new. */
MUST_USE int access_check_keys(const struct access_options *options, json_t *fault_path, struct error *err);

/* Blocks while it loads the keys. The admin key is CELLBLOCK_API_KEY, or else one kept in the state folder. With a
 * temporary store there are no keys, only the local admin, and nothing is read. */
struct access *access_new(const struct access_options *options, struct error *err);
/* Refuses every call that waits for approval (503), through its callback, and any later one. For a drain. */
void access_close_approvals(struct access *self);
/* Waiting approvals are dropped with no callback. Principals live on while they are referenced. */
void access_destroy(struct access **self);

/* These three return a borrowed principal: take a reference to keep it past this turn of the loop. */
/* `key` may be NULL. Fails with ERR_UNAUTHENTICATED. */
struct principal *access_authenticate(struct access *self, const char *key, struct error *err);
/* The admin, for use within the process. */
struct principal *access_local_admin(struct access *self);
/* NULL if no key in force has that name. */
struct principal *access_named(struct access *self, const char *name);

/* For the CLI: CELLBLOCK_API_KEY, or the key that a server generated into `state_folder` (NULL: the default).
 * Returns a new string. Blocks. */
char *access_read_admin_key(const char *state_folder, struct error *err);

enum admission { ADMIT_REFUSED = -1, ADMIT_ALLOWED, ADMIT_PENDING };

/* `refusal` is NULL if an admin approved. Otherwise it is a 403, `approval_denied` or `approval_expired`. */
typedef void approval_fn(void *arg, const struct error *refusal);

struct admission_request {
    struct principal *principal;
    const char *operation;
    const char *governed_by; /* Optional: another operation, whose rule applies if the policy does not name this one. */
    /* Set for every operation that runs code or feeds it to a process. Such an operation, unless the policy names
     * it, follows the policy's `any_code` rule. */
    bool runs_code;
    json_t *args; /* Referenced while an approval waits; shown to the admin without the values of `env`. */
    approval_fn *decided;
    void *arg;
};

/* ADMIT_REFUSED fills `err`: 401 for a revoked key, 403 `policy_denied`, or 429 with retry_after_s.
 * ADMIT_PENDING sets `*pending`, which is valid until `decided` has run (once, by the deadline) or it is cancelled. */
MUST_USE enum admission access_admit(struct access *self, const struct admission_request *request,
                                     struct approval **pending, struct error *err);
/* The caller has left: `decided` never runs. Clears the pointer. Safe on NULL. */
void approval_cancel(struct approval **self);
