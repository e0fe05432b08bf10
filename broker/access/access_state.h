/* access_state.h: the inside of `struct access`. For this folder only. */
#pragma once

#include "base/crypto.h"
#include "base/list.h"
#include "base/map.h"
#include "broker/access/access.h"

/* "e2b_", 40 hex digits and a NUL. */
#define KEY_TEXT_SIZE 45

struct key {
    struct principal *principal;
    char sha256[SHA256_HEX_SIZE];
    bool stored; /* In the database, rather than the config file or the environment. */
    struct list link;
};

struct access {
    struct access_options options;
    struct principal *admin;
    struct list keys; /* The admin's, the config file's, then the stored ones from the oldest. */
    struct map keys_by_hash, keys_by_id;

    double approval_timeout_s;
    struct list approvals;
    uint64_t approvals_made;
    bool approvals_closed;
};

/* `description` is {key_id, name, admin, policy, profiles, quotas, ...} and is referenced. */
struct principal *principal_new(json_t *description);
void principal_update(struct principal *self, json_t *description);

void key_generate(char text[KEY_TEXT_SIZE]);
/* Whether the operations and profiles that `description` names exist. `fault_path` may be NULL. */
MUST_USE int key_check_names(const struct access_options *options, const json_t *description, json_t *fault_path,
                             struct error *err);
struct key *key_add(struct access *self, json_t *description, const char *sha256);
MUST_USE int keys_load_stored(struct access *self, struct error *err);

enum admission approval_ask(struct access *self, const struct admission_request *request, double rule_timeout_s,
                            struct approval **pending, struct error *err);
/* Refuses the waiting calls of `principal`, or of everyone if it is NULL, on the next turn of the loop. */
void approvals_refuse(struct access *self, const struct principal *principal, const struct error *refusal);
void approvals_drop(struct access *self);
