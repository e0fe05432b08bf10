/* keys.h: making, changing and revoking the keys that are stored in the database. Loop thread only. */
#pragma once

#include "broker/access/access.h"
#include "broker/access/policy.h"

extern const struct field key_quota_fields[];
extern const struct field key_profile_field;

/* What can be said about a key, over the API and in the config file. */
#define KEY_GRANT_FIELDS                                                                                               \
    { .name = "policy", .type = FIELD_OBJECT, .fields = policy_fields },                                               \
        { .name = "profiles",                                                                                          \
          .type = FIELD_ARRAY,                                                                                         \
          .min = 1,                                                                                                    \
          .max = 64,                                                                                                   \
          .item = &key_profile_field,                                                                                  \
          .help = "The profiles that it may use; the first is its default" },                                          \
    {                                                                                                                  \
        .name = "quotas", .type = FIELD_OBJECT, .fields = key_quota_fields                                             \
    }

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

/* A new array of descriptions, without the admin key's. */
json_t *keys_list(struct access *self, bool with_revoked);
/* A borrowed description, or NULL with a 404. */
json_t *keys_describe(struct access *self, const char *key_id, struct error *err);

/* A new description from `args`, with every default filled in. `source` is "api" or "config". */
json_t *key_description_new(const char *key_id, const json_t *args, const char *source);
