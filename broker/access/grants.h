/* grants.h: what can be said about a key, over the API and in the config file, and how that is checked. Pure. */
#pragma once

#include "base/crypto.h"
#include "broker/access/policy.h"

/* The config file's `access` section. */
extern const struct field access_settings[];

extern const struct field key_quota_fields[];
extern const struct field key_profile_field;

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

#define KEY_EXPIRY_FIELD                                                                                               \
    .name = "expires_at", .type = FIELD_STRING, .max = 64, .check = check_time,                                        \
    .help = "From this date or time on, the key is refused"

/* For the names in policies and keys. */
struct known_names {
    bool (*operation_exists)(void *arg, const char *name);
    bool (*profile_exists)(void *arg, const char *name);
    void *arg;
};

/* These check what the schema cannot. `fault_path` (may be NULL) receives the steps to the fault. */
/* That one key's policy and profiles name only what exists. */
MUST_USE int grants_check_names(const struct known_names *known, const json_t *description, json_t *fault_path,
                                struct error *err);
/* The same for every key of the `access` section, and that they differ. */
MUST_USE int grants_check_declared(const struct known_names *known, const json_t *settings, json_t *fault_path,
                                   struct error *err);

/* The hash of a declared key's secret. */
void grants_declared_hash(char sha256[SHA256_HEX_SIZE], const json_t *declared);
