#include "broker/access/keys.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access_state.h"
#include "broker/store/store_job.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

#define MAX_KEYS 100000

const struct field key_quota_fields[] = {
    { .name = "sandboxes", .type = FIELD_INTEGER, .min = 1, .max = 1e6, .help = "Live sandboxes and jobs" },
    { .name = "memory_mb", .type = FIELD_INTEGER, .min = 1, .max = 1e9, .help = "The sum of their memory limits" },
    { .name = "disk_mb",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 1e9,
      .help = "The sum of their disk limits; also the total size of the key's workspaces" },
    { 0 },
};

const struct field key_profile_field = { .type = FIELD_STRING, .min = 1, .max = 64 };

struct key_change {
    struct store_job job;
    struct access *access;
    char key_id[KEY_ID_SIZE];
    bool creates;
    json_t *members;              /* To merge into the stored description. */
    char secret[KEY_TEXT_SIZE];   /* Empty if it stays. */
    char sha256[SHA256_HEX_SIZE]; /* Likewise. */
    json_t *description;          /* As stored. */
    key_fn *done;
    void *arg;
};

void key_generate(char text[KEY_TEXT_SIZE])
{
    snprintf(text, KEY_TEXT_SIZE, "e2b_");
    random_hex(text + strlen(text), KEY_TEXT_SIZE - strlen(text));
}

static int check_operation_names(const struct access_options *options, const json_t *policy, json_t *fault_path,
                                 struct error *err)
{
    const char *name;
    json_t *rule;
    json_object_foreach (json_object_get(policy, "operations"), name, rule) {
        if (strcmp(name, POLICY_ANY_CODE) == 0 || options->operation_exists(options->arg, name))
            continue;
        json_auto_t *steps = json_pack("[sso]", "policy", "operations", json_text(name));
        json_array_extend(fault_path, steps);
        return error_set(err, ERR_INVALID, "policy.operations: there is no operation named \"%s\"", name);
    }
    return 0;
}

int key_check_names(const struct access_options *options, const json_t *description, json_t *fault_path,
                    struct error *err)
{
    if (check_operation_names(options, json_object_get(description, "policy"), fault_path, err) < 0)
        return -1;
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(description, "profiles"), i, name) {
        if (options->profile_exists(options->arg, json_string_value(name)))
            continue;
        json_auto_t *steps = json_pack("[sI]", "profiles", (json_int_t)i);
        json_array_extend(fault_path, steps);
        return error_set(err, ERR_INVALID, "profiles: there is no profile named \"%s\"", json_string_value(name));
    }
    return 0;
}

static void set_hash(struct access *self, struct key *key, const char *sha256)
{
    map_remove(&self->keys_by_hash, key->sha256);
    snprintf(key->sha256, sizeof(key->sha256), "%s", sha256);
    map_put(&self->keys_by_hash, key->sha256, key);
}

struct key *key_add(struct access *self, json_t *description, const char *sha256)
{
    struct key *key = xnew(struct key);
    key->principal = principal_new(description);
    list_append(&self->keys, &key->link);
    map_put(&self->keys_by_id, key->principal->key_id, key);
    set_hash(self, key, sha256);
    return key;
}

static void copy_settable_members(json_t *to, const json_t *args)
{
    static const char *const names[] = { "name", "policy", "profiles", "quotas" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_object_get(args, names[i]))
            json_object_set_new(to, names[i], json_deep_copy(json_object_get(args, names[i])));
    }
}

json_t *key_description_new(const char *key_id, const json_t *args, const char *source)
{
    json_t *description = json_pack("{ss ss sb ss s{ss} s[ss] s{} sn sn}", "key_id", key_id, "name", key_id, "admin",
                                    json_get_bool(args, "admin"), "source", source, "policy", "default", "allow",
                                    "profiles", "standard", "restricted", "quotas", "created_at", "revoked_at");
    copy_settable_members(description, args);
    return description;
}

static json_t *timestamp_now(void)
{
    char now[TIMESTAMP_SIZE];
    clock_format(now, clock_unix_us());
    return json_string(now);
}

struct key_load {
    struct store_job job;
    struct access *access;
};

/* The loop waits meanwhile, so the store's thread may fill the tables. */
static int read_keys(struct store_job *job, struct database *database, struct error *err)
{
    struct access *access = container_of(job, struct key_load, job)->access;
    auto_statement sqlite3_stmt *row =
        database_query(database, err, "SELECT key_id, sha256, description FROM keys ORDER BY rowid", "");
    int more;
    while ((more = database_step(database, row, err)) > 0) {
        json_auto_t *description = column_object(database, row, 2, err);
        if (!description)
            return -1;
        json_object_set_new(description, "key_id", json_text(column_text(row, 0)));
        if (!map_get(&access->keys_by_id, column_text(row, 0)))
            key_add(access, description, column_text(row, 1))->stored = true;
    }
    return more;
}

int keys_load_stored(struct access *self, struct error *err)
{
    struct key_load load = { .job.work = read_keys, .access = self };
    return store_run(self->options.store, &load.job, err);
}

static json_t *stored_description(struct database *database, const char *key_id, struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_query(database, err, "SELECT description FROM keys WHERE key_id = ?", "t", key_id);
    return database_step(database, row, err) < 0 ? NULL : column_object(database, row, 0, err);
}

/* Merging here, in the order of the queue, keeps overlapping changes from undoing each other. */
static int write_change(struct store_job *job, struct database *database, struct error *err)
{
    struct key_change *self = container_of(job, struct key_change, job);
    json_decref(self->description);
    self->description = self->creates ? json_object() : stored_description(database, self->key_id, err);
    if (!self->description)
        return -1;
    json_object_update(self->description, self->members);
    auto_buffer struct buffer text = { 0 };
    json_append(&text, self->description, 0);
    return database_run(database, err,
                        "INSERT INTO keys VALUES (?1, ?2, ?3) ON CONFLICT (key_id) "
                        "DO UPDATE SET sha256 = coalesce(nullif(?2, ''), sha256), description = ?3",
                        "ttt", self->key_id, self->sha256, text.data);
}

static void apply_change(struct key_change *self)
{
    struct key *key = map_get(&self->access->keys_by_id, self->key_id);
    if (!key) {
        key_add(self->access, self->description, self->sha256)->stored = true;
        return;
    }
    principal_update(key->principal, self->description);
    if (*self->sha256)
        set_hash(self->access, key, self->sha256);
}

static void on_change_stored(struct store_job *job, const struct error *err)
{
    struct key_change *self = container_of(job, struct key_change, job);
    if (err) {
        struct error failure = *err;
        error_wrap(&failure, "%s",
                   json_get_text(self->members, "revoked_at") ? "the key is revoked only until the server restarts"
                                                              : "the key was not saved");
        self->done(self->arg, NULL, &failure);
    } else {
        apply_change(self);
        json_auto_t *reply = json_copy(self->description);
        if (*self->secret)
            json_object_set_new(reply, "key", json_string(self->secret));
        self->done(self->arg, reply, NULL);
    }
    json_decref(self->members);
    json_decref(self->description);
    OPENSSL_cleanse(self->secret, sizeof(self->secret));
    free(self);
}

/* Steals `members`. */
static struct key_change *change_new(struct access *access, const char *key_id, json_t *members, key_fn *done,
                                     void *arg)
{
    struct key_change *self = xnew(struct key_change);
    *self = (struct key_change){
        .job = { .work = write_change, .done = on_change_stored, .synced = true },
        .access = access,
        .members = members,
        .done = done,
        .arg = arg,
    };
    snprintf(self->key_id, sizeof(self->key_id), "%s", key_id);
    return self;
}

static void give_new_secret(struct key_change *self)
{
    key_generate(self->secret);
    sha256_hex(self->sha256, self->secret, strlen(self->secret));
}

static int check_room_for_key(const struct access *self, struct error *err)
{
    if (self->keys_by_id.count < MAX_KEYS)
        return 0;
    return error_set(err, ERR_CONFLICT, "this server already has %d keys, revoked ones included", MAX_KEYS);
}

void keys_create(struct access *self, const json_t *args, key_fn *done, void *arg)
{
    struct error err;
    if (key_check_names(&self->options, args, NULL, &err) < 0 || check_room_for_key(self, &err) < 0) {
        done(arg, NULL, &err);
        return;
    }
    char key_id[21] = "key_";
    random_hex(key_id + strlen(key_id), sizeof(key_id) - strlen(key_id));
    struct key_change *change = change_new(self, key_id, key_description_new(key_id, args, "api"), done, arg);
    json_object_set_new(change->members, "created_at", timestamp_now());
    change->creates = change->job.needs_room = true;
    give_new_secret(change);
    store_submit(self->options.store, &change->job);
}

static struct key *find_key(struct access *self, const char *key_id, struct error *err)
{
    struct key *key = map_get(&self->keys_by_id, key_id);
    if (!key)
        error_set(err, ERR_NOT_FOUND, "there is no key with the id \"%s\"", key_id);
    return key;
}

static struct key *find_stored_key(struct access *self, const char *key_id, struct error *err)
{
    struct key *key = find_key(self, key_id, err);
    if (!key || key->stored)
        return key;
    error_set(err, ERR_CONFLICT, "the key %s comes from %s: change it there and restart the server", key_id,
              key->principal == self->admin ? "CELLBLOCK_API_KEY or the state folder" : "the config file");
    return NULL;
}

static int check_changeable(struct access *self, const char *key_id, struct error *err)
{
    const struct key *key = find_stored_key(self, key_id, err);
    if (!key)
        return -1;
    return key->principal->revoked ? error_set(err, ERR_CONFLICT, "the key %s has been revoked", key_id) : 0;
}

void keys_update(struct access *self, const char *key_id, const json_t *args, key_fn *done, void *arg)
{
    struct error err;
    if (check_changeable(self, key_id, &err) < 0 || key_check_names(&self->options, args, NULL, &err) < 0) {
        done(arg, NULL, &err);
        return;
    }
    struct key_change *change = change_new(self, key_id, json_object(), done, arg);
    copy_settable_members(change->members, args);
    store_submit(self->options.store, &change->job);
}

void keys_rotate(struct access *self, const char *key_id, key_fn *done, void *arg)
{
    struct error err;
    if (check_changeable(self, key_id, &err) < 0) {
        done(arg, NULL, &err);
        return;
    }
    struct key_change *change = change_new(self, key_id, json_object(), done, arg);
    give_new_secret(change);
    store_submit(self->options.store, &change->job);
}

void keys_revoke(struct access *self, const char *key_id, key_fn *done, void *arg)
{
    struct error err;
    struct key *key = find_stored_key(self, key_id, &err);
    if (!key) {
        done(arg, NULL, &err);
        return;
    }
    struct principal *principal = key->principal;
    if (json_get_text(principal->description, "revoked_at")) {
        done(arg, principal->description, NULL);
        return;
    }
    struct key_change *change = change_new(self, key_id, json_pack("{so}", "revoked_at", timestamp_now()), done, arg);
    store_submit(self->options.store, &change->job);
    principal->revoked = true;
    error_set(&err, ERR_UNAUTHENTICATED, "this key has been revoked");
    approvals_refuse(self, principal, &err);
    if (self->options.revoked)
        self->options.revoked(self->options.arg, principal);
}

json_t *keys_list(struct access *self, bool with_revoked)
{
    json_t *descriptions = json_array();
    list_each (key, &self->keys, struct key, link) {
        if (key->principal != self->admin && (with_revoked || !key->principal->revoked))
            json_array_append(descriptions, key->principal->description);
    }
    return descriptions;
}

json_t *keys_describe(struct access *self, const char *key_id, struct error *err)
{
    struct key *key = find_key(self, key_id, err);
    return key ? key->principal->description : NULL;
}
