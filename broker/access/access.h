/* access.h: who is calling, and whether they may. Keys are held in memory, so no check waits for the disk.
 * Loop thread only. No callback runs inside the call that it answers. */
#pragma once

#include "base/notices.h"
#include "broker/access/approvals.h"
#include "broker/access/grants.h"

#include <stdint.h>
#include <uv.h>

#define ADMIN_KEY_ID "admin"

struct access;
struct store;

struct access_options {
    uv_loop_t *loop;
    struct store *store;
    const json_t *settings; /* Checked against access_settings, and by grants_check_declared. */
    struct known_names names;
    /* Optional. The key no longer authenticates: end its sandboxes. */
    void (*revoked)(void *arg, struct principal *principal);
    void *arg;
};

/* Blocks while it loads the keys. The admin key is CELLBLOCK_API_KEY, or else one kept in the state folder. With a
 * temporary store there are no keys, only the local admin, and nothing is read. */
struct access *access_new(const struct access_options *options, struct error *err);
/* Takes other settings, checked in the same way. A key that they no longer declare is withdrawn, and keeps all that it
 * owns. The first function says whether the second can be used, and changes nothing. */
MUST_USE int access_check_settings(struct access *self, const json_t *settings, struct error *err);
void access_configure(struct access *self, const json_t *settings);
/* Refuses every call that waits for approval (503), through its callback, and any later one. For a drain. */
void access_close_approvals(struct access *self);
/* Waiting approvals are dropped with no callback. Principals live on while they are referenced. */
void access_destroy(struct access **self);

/* These return a borrowed principal: take a reference to keep it past this turn of the loop. */
/* `key` may be NULL. Fails with ERR_UNAUTHENTICATED. */
struct principal *access_authenticate(struct access *self, const char *key, struct error *err);
/* The same, by the SHA-256 of its secret, which is what a session keeps. */
struct principal *access_authenticate_hash(struct access *self, const char *sha256, struct error *err);
const char *access_hash_of(const struct access *self, const struct principal *principal);
/* The admin, for use within the process. */
struct principal *access_local_admin(struct access *self);
/* Revoked ones too. 404 if there is none. */
struct principal *access_with_id(struct access *self, const char *key_id, struct error *err);
/* By id, or else by a name that one key has; a key in force comes before revoked ones. Fails with 404 or 409. */
struct principal *access_find(struct access *self, const char *id_or_name, struct error *err);
/* NULL if no key in force has that name. */
struct principal *access_named(struct access *self, const char *name);

/* For the CLI: CELLBLOCK_API_KEY, or the key that a server generated into `state_folder` (NULL: the default).
 * Returns a new string. Blocks. */
char *access_read_admin_key(const char *state_folder, struct error *err);

/* Whether the key may still make calls, or with `runs_code` those that run code: see principal.h. */
MUST_USE int access_check(const struct principal *principal, bool runs_code, struct error *err);
void access_charge_cpu(struct access *self, struct principal *principal, int64_t cpu_us);

enum admission { ADMIT_REFUSED = -1, ADMIT_ALLOWED, ADMIT_PENDING };

/* ADMIT_REFUSED fills `err`: as access_check does, 403 `policy_denied`, or 429 with retry_after_s.
 * ADMIT_PENDING sets `*pending`, which is valid until `decided` has run (once, by the deadline) or it is cancelled. */
MUST_USE enum admission access_admit(struct access *self, const struct admission_request *request,
                                     struct approval **pending, struct error *err);
struct approvals *access_approvals(struct access *self);

/* The keys that are stored in the database. */

/* Gets either the key's `description` (borrowed) or `err`. It may run inside the call. */
typedef void key_fn(void *arg, json_t *description, const struct error *err);

/* `args` holds an optional `name` and `admin`, and the grant fields. The description has `key`, this once. */
void keys_create(struct access *self, const json_t *args, key_fn *done, void *arg);
/* Replaces those of `name` and the grant fields that `args` has. */
void keys_update(struct access *self, const char *key_id, const json_t *args, key_fn *done, void *arg);
/* Gives the key a new secret, in the description's `key`. Its id, and so all it owns, stays. */
void keys_rotate(struct access *self, const char *key_id, key_fn *done, void *arg);
/* Takes effect at once, even if it then cannot be stored. */
void keys_revoke(struct access *self, const char *key_id, key_fn *done, void *arg);

/* Adds a notice if another key in force has the name of this one. */
void keys_note_shared_name(struct access *self, const char *key_id, struct notices *notices);
/* Adds a notice for each key in force, up to a limit, that names a profile which no longer exists. */
void keys_note_missing_profiles(struct access *self, struct notices *notices);

/* A new array of descriptions, without the admin key's. */
json_t *keys_list(struct access *self, bool with_revoked);
