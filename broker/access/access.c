#include "broker/access/access.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/access/cpu_ledger.h"
#include "broker/store/store.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

#define MAX_KEYS 100000
#define MAX_IDS_LISTED 8
#define MAX_KEYS_NOTED 20
#define WHITE_SPACE " \t\r\n"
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
    struct list keys; /* The admin's, the config file's, then the stored ones and later arrivals. */
    struct map keys_by_hash, keys_by_id;

    struct approvals *approvals;
    struct cpu_ledger *cpu_ledger;
};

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

static void key_generate(char text[KEY_TEXT_SIZE])
{
    snprintf(text, KEY_TEXT_SIZE, "e2b_");
    random_hex(text + strlen(text), KEY_TEXT_SIZE - strlen(text));
}

static void set_hash(struct access *self, struct key *key, const char *sha256)
{
    if (map_get(&self->keys_by_hash, key->sha256) == key)
        map_remove(&self->keys_by_hash, key->sha256);
    snprintf(key->sha256, sizeof(key->sha256), "%s", sha256);
    map_put(&self->keys_by_hash, key->sha256, key);
}

static struct key *key_add(struct access *self, json_t *description, const char *sha256)
{
    struct key *key = xnew(struct key);
    key->principal = principal_new(description);
    cpu_ledger_recall(self->cpu_ledger, key->principal);
    list_append(&self->keys, &key->link);
    map_put(&self->keys_by_id, key->principal->key_id, key);
    set_hash(self, key, sha256);
    return key;
}

static void copy_settable_members(json_t *to, const json_t *args)
{
    static const char *const names[] = { "name", "policy", "profiles", "quotas", "expires_at" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_object_get(args, names[i]))
            json_object_set_new(to, names[i], json_deep_copy(json_object_get(args, names[i])));
    }
}

static json_t *key_description_new(const char *key_id, const json_t *args, const char *source)
{
    json_t *description =
        json_pack("{ss ss sb ss s{ss} s[ss] s{} sn sn sn}", "key_id", key_id, "name", key_id, "admin",
                  json_get_bool(args, "admin"), "source", source, "policy", "default", "allow", "profiles", "standard",
                  "restricted", "quotas", "created_at", "expires_at", "revoked_at");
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
        json_object_update_missing_new(description, json_pack("{sn}", "expires_at"));
        if (!map_get(&access->keys_by_id, column_text(row, 0)))
            key_add(access, description, column_text(row, 1))->stored = true;
    }
    return more;
}

static int keys_load_stored(struct access *self, struct error *err)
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
    json_object_update_missing_new(self->description, json_pack("{sn}", "expires_at"));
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
    if (grants_check_names(&self->options.names, args, NULL, &err) < 0 || check_room_for_key(self, &err) < 0) {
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
    error_set(err, ERR_CONFLICT, "the key %s comes from %s", key_id,
              key->principal == self->admin
                  ? "CELLBLOCK_API_KEY or the state folder: change it there and restart the server"
                  : "the config file: change it there and run `cellblock reload`");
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
    if (check_changeable(self, key_id, &err) < 0 || grants_check_names(&self->options.names, args, NULL, &err) < 0) {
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
    approvals_refuse(self->approvals, principal, &err);
    if (self->options.revoked)
        self->options.revoked(self->options.arg, principal);
}

static bool is_retired(const struct principal *principal)
{
    return principal->revoked || principal->withdrawn;
}

void keys_note_shared_name(struct access *self, const char *key_id, struct notices *notices)
{
    const struct principal *own = ((struct key *)map_get(&self->keys_by_id, key_id))->principal;
    list_each (key, &self->keys, struct key, link) {
        if (key->principal == own || is_retired(key->principal) || strcmp(key->principal->name, own->name) != 0)
            continue;
        notices_add(notices, NOTICE_KEY_NAME_SHARED,
                    "The key %s has this name too, so commands now need an id. To rename this one: cellblock keys "
                    "update %s --name NAME",
                    key->principal->key_id, key_id);
        return;
    }
}

void keys_note_missing_profiles(struct access *self, struct notices *notices)
{
    size_t count = 0;
    list_each (key, &self->keys, struct key, link) {
        const struct principal *principal = key->principal;
        for (size_t i = 0; !is_retired(principal) && i < json_array_size(principal->profiles); i++) {
            const char *name = json_string_value(json_array_get(principal->profiles, i));
            if (!name || self->options.names.profile_exists(self->options.names.arg, name) || ++count > MAX_KEYS_NOTED)
                continue;
            notices_add(notices, NOTICE_KEY_PROFILE_MISSING,
                        "The key %s (%s) has the profile %s%s, which is not configured%s. Put it back, or run: "
                        "cellblock keys update %s --profile NAME",
                        principal->name, principal->key_id, name, i == 0 ? " as its default" : "",
                        i == 0 ? ", so its calls that name no profile fail" : "", principal->key_id);
        }
    }
    if (count > MAX_KEYS_NOTED)
        notices_add(notices, NOTICE_KEY_PROFILE_MISSING, "Keys name a missing profile in %zu more places.",
                    count - MAX_KEYS_NOTED);
}

json_t *keys_list(struct access *self, bool with_revoked)
{
    json_t *descriptions = json_array();
    list_each (key, &self->keys, struct key, link) {
        if (key->principal != self->admin && !key->principal->withdrawn && (with_revoked || !key->principal->revoked))
            json_array_append(descriptions, key->principal->description);
    }
    return descriptions;
}

static char *read_key_file(const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(path, 4096, &text, err) < 0)
        return NULL;
    const char *start = buffer_text(&text) + strspn(buffer_text(&text), WHITE_SPACE);
    if (*start)
        return xmemdup(start, strcspn(start, WHITE_SPACE));
    error_set(err, ERR_INVALID, "%s is empty; remove it, and the server will make a new key", path);
    return NULL;
}

char *access_read_admin_key(const char *state_folder, struct error *err)
{
    const char *given = getenv("CELLBLOCK_API_KEY");
    if (given && *given)
        return xstrdup(given);
    auto_free char *folder = state_folder ? xstrdup(state_folder) : store_default_folder();
    auto_free char *path = xasprintf("%s/admin-key", folder);
    if (access(path, F_OK) == 0)
        return read_key_file(path, err);
    error_set(err, ERR_NOT_FOUND, "no key: CELLBLOCK_API_KEY is not set, and no server has made %s", path);
    return NULL;
}

static char *generate_admin_key(const char *state_folder, struct error *err)
{
    char key[KEY_TEXT_SIZE];
    key_generate(key);
    auto_free char *path = xasprintf("%s/admin-key", state_folder);
    auto_free char *line = xasprintf("%s\n", key);
    if (file_replace(path, line, strlen(line), 0600, err) < 0)
        return NULL;
    log_info("admin_key_generated", "path", path);
    return xstrdup(key);
}

static int add_admin_key(struct access *self, struct error *err)
{
    char sha256[SHA256_HEX_SIZE] = "";
    if (!store_is_temporary(self->options.store)) {
        const char *folder = store_folder(self->options.store);
        auto_free char *key = access_read_admin_key(folder, err);
        if (!key && err->kind == ERR_NOT_FOUND)
            key = generate_admin_key(folder, err);
        if (!key)
            return error_wrap(err, "admin key");
        sha256_hex(sha256, key, strlen(key));
    }
    json_auto_t *grants = json_pack("{ss sb}", "name", ADMIN_KEY_ID, "admin", true);
    json_auto_t *description = key_description_new(ADMIN_KEY_ID, grants, "admin");
    self->admin = key_add(self, description, sha256)->principal;
    return 0;
}

static bool is_declared(const struct access *self, const struct key *key)
{
    return !key->stored && key->principal != self->admin;
}

int access_check_settings(struct access *self, const json_t *settings, struct error *err)
{
    size_t i;
    json_t *declared;
    json_array_foreach (json_object_get(settings, "keys"), i, declared) {
        char sha256[SHA256_HEX_SIZE];
        grants_declared_hash(sha256, declared);
        const struct key *same = map_get(&self->keys_by_hash, sha256);
        if (same && !is_declared(self, same))
            return error_set(err, ERR_INVALID, "access.keys[%zu] (%s): the %s key has the same secret", i,
                             json_get_text(declared, "name"), same->principal->key_id);
    }
    return 0;
}

static void declare_key(struct access *self, const json_t *declared)
{
    /* The id follows the name, so that a key keeps what it owns when its secret is replaced. */
    auto_free char *key_id = xasprintf("config-%s", json_get_text(declared, "name"));
    char sha256[SHA256_HEX_SIZE];
    grants_declared_hash(sha256, declared);
    const char *loophole = policy_loophole(json_object_get(declared, "policy"));
    if (loophole)
        log_warning("policy_loophole", "key_id", key_id, "notice", loophole);
    json_auto_t *description = key_description_new(key_id, declared, "config");
    struct key *key = map_get(&self->keys_by_id, key_id);
    if (!key) {
        key_add(self, description, sha256);
        return;
    }
    principal_update(key->principal, description);
    key->principal->withdrawn = false;
    set_hash(self, key, sha256);
}

void access_configure(struct access *self, const json_t *settings)
{
    approvals_configure(self->approvals, settings);
    list_each (key, &self->keys, struct key, link)
        key->principal->withdrawn = is_declared(self, key);
    size_t i;
    json_t *declared;
    json_array_foreach (json_object_get(settings, "keys"), i, declared)
        declare_key(self, declared);
    list_each (key, &self->keys, struct key, link) {
        struct error refusal;
        if (key->principal->withdrawn && principal_check_standing(key->principal, &refusal) < 0)
            approvals_refuse(self->approvals, key->principal, &refusal);
    }
}

static int load_keys(struct access *self, const json_t *settings, struct error *err)
{
    if (add_admin_key(self, err) < 0)
        return -1;
    if (store_is_temporary(self->options.store))
        return 0;
    if (access_check_settings(self, settings, err) < 0)
        return -1;
    access_configure(self, settings);
    return keys_load_stored(self, err);
}

struct access *access_new(const struct access_options *options, struct error *err)
{
    struct access *self = xnew(struct access);
    self->options = *options;
    self->options.settings = NULL;
    self->approvals = approvals_new(options->loop);
    list_init(&self->keys);
    self->cpu_ledger = cpu_ledger_new(options->loop, options->store, err);
    if (!self->cpu_ledger || load_keys(self, options->settings, err) < 0)
        access_destroy(&self);
    return self;
}

void access_destroy(struct access **self)
{
    if (!*self)
        return;
    store_flush((*self)->options.store);
    struct access *access = take_ptr(self);
    approvals_destroy(&access->approvals);
    cpu_ledger_destroy(&access->cpu_ledger);
    list_each (key, &access->keys, struct key, link) {
        principal_unref(&key->principal);
        free(key);
    }
    map_free(&access->keys_by_hash, NULL);
    map_free(&access->keys_by_id, NULL);
    free(access);
}

struct principal *access_authenticate(struct access *self, const char *key, struct error *err)
{
    if (!key || !*key) {
        error_set(err, ERR_UNAUTHENTICATED, "no key was given: send the header `Authorization: Bearer KEY`");
        return NULL;
    }
    /* The lookup's timing can reveal only bytes of a hash, which say nothing about a key. */
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(sha256, key, strlen(key));
    return access_authenticate_hash(self, sha256, err);
}

const char *access_hash_of(const struct access *self, const struct principal *principal)
{
    const struct key *key = map_get(&self->keys_by_id, principal->key_id);
    return key ? key->sha256 : "";
}

struct principal *access_authenticate_hash(struct access *self, const char *sha256, struct error *err)
{
    const struct key *found = map_get(&self->keys_by_hash, sha256);
    if (found)
        return principal_check_standing(found->principal, err) < 0 ? NULL : found->principal;
    error_set(err, ERR_UNAUTHENTICATED, "this key is not known here");
    return NULL;
}

struct principal *access_local_admin(struct access *self)
{
    return self->admin;
}

struct principal *access_with_id(struct access *self, const char *key_id, struct error *err)
{
    const struct key *key = find_key(self, key_id, err);
    return key ? key->principal : NULL;
}

/* Returns the last of them, and appends the ids of all. */
static struct principal *find_named(struct access *self, const char *name, bool retired, struct strings *ids)
{
    struct principal *found = NULL;
    list_each (key, &self->keys, struct key, link) {
        if (is_retired(key->principal) == retired && strcmp(key->principal->name, name) == 0) {
            found = key->principal;
            strings_add(ids, found->key_id);
        }
    }
    return found;
}

struct principal *access_find(struct access *self, const char *id_or_name, struct error *err)
{
    const struct key *key = map_get(&self->keys_by_id, id_or_name);
    if (key)
        return key->principal;
    auto_strings struct strings ids = { 0 };
    struct principal *found = find_named(self, id_or_name, false, &ids);
    if (!found)
        found = find_named(self, id_or_name, true, &ids);
    if (ids.count == 1)
        return found;
    auto_buffer struct buffer listed = { 0 };
    for (size_t i = 0; i < ids.count && i < MAX_IDS_LISTED; i++)
        buffer_printf(&listed, "%s%s", i ? ", " : "", ids.items[i]);
    if (found)
        error_set_code(err, ERR_CONFLICT, "key_ambiguous", "%zu keys are named '%s'; give the id of one: %s%s",
                       ids.count, id_or_name, listed.data, ids.count > MAX_IDS_LISTED ? ", ..." : "");
    else
        error_set(err, ERR_NOT_FOUND, "there is no key with the id or name \"%s\"", id_or_name);
    return NULL;
}

struct principal *access_named(struct access *self, const char *name)
{
    list_each (key, &self->keys, struct key, link) {
        if (!is_retired(key->principal) && strcmp(key->principal->name, name) == 0)
            return key->principal;
    }
    return NULL;
}

int access_check(const struct principal *principal, bool runs_code, struct error *err)
{
    if (principal_check_standing(principal, err) < 0)
        return -1;
    return runs_code ? principal_check_cpu_budget(principal, err) : 0;
}

void access_charge_cpu(struct access *self, struct principal *principal, int64_t cpu_us)
{
    cpu_ledger_charge(self->cpu_ledger, principal, cpu_us);
}

enum admission access_admit(struct access *self, const struct admission_request *request, struct approval **pending,
                            struct error *err)
{
    if (access_check(request->principal, request->runs_code, err) < 0)
        return ADMIT_REFUSED;
    struct verdict verdict;
    if (policy_decide(request->principal->policy, request, clock_monotonic_ms(), &verdict, err) < 0)
        return ADMIT_REFUSED;
    if (!verdict.needs_approval)
        return ADMIT_ALLOWED;
    *pending = approvals_ask(self->approvals, request, verdict.approval_timeout_s, err);
    return *pending ? ADMIT_PENDING : ADMIT_REFUSED;
}

struct approvals *access_approvals(struct access *self)
{
    return self->approvals;
}

void access_close_approvals(struct access *self)
{
    approvals_close(self->approvals);
}
