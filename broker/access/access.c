#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/access/access_state.h"
#include "broker/access/keys.h"
#include "broker/store/store.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_APPROVAL_TIMEOUT_S 300
#define HEX_DIGITS "0123456789abcdef"
#define WHITE_SPACE " \t\r\n"

static bool consists_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

static int check_declared_name(const json_t *value, struct error *err)
{
    if (consists_of(json_string_value(value), "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"))
        return 0;
    return error_set(err, ERR_INVALID, "may hold only letters, digits, _ and -");
}

static int check_key_form(const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    if (strncmp(text, "e2b_", 4) == 0 && strlen(text + 4) >= 32 && consists_of(text + 4, HEX_DIGITS))
        return 0;
    return error_set(err, ERR_INVALID,
                     "must be e2b_ and at least 32 lowercase hex digits, as from: "
                     "echo e2b_$(openssl rand -hex 20)");
}

static int check_hash_form(const json_t *value, struct error *err)
{
    if (json_string_length(value) == SHA256_HEX_SIZE - 1 && consists_of(json_string_value(value), HEX_DIGITS))
        return 0;
    return error_set(err, ERR_INVALID, "must be 64 lowercase hex digits");
}

static int check_one_secret(const json_t *value, struct error *err)
{
    if (!json_object_get(value, "key") != !json_object_get(value, "key_sha256"))
        return 0;
    return error_set(err, ERR_INVALID, "needs either `key` or `key_sha256`");
}

static const struct field declared_key_fields[] = {
    { .name = "name", .type = FIELD_STRING, .required = true, .min = 1, .max = 64, .check = check_declared_name },
    { .name = "key", .type = FIELD_STRING, .max = 256, .check = check_key_form },
    { .name = "key_sha256", .type = FIELD_STRING, .check = check_hash_form, .help = "In place of `key`" },
    { .name = "admin", .type = FIELD_BOOLEAN },
    KEY_GRANT_FIELDS,
    { 0 },
};

static const struct field declared_key = { .type = FIELD_OBJECT,
                                           .fields = declared_key_fields,
                                           .check = check_one_secret };

const struct field access_settings[] = {
    { .name = "keys",
      .type = FIELD_ARRAY,
      .max = 10000,
      .item = &declared_key,
      .help = "Keys besides those made over the API" },
    { .name = "approval_timeout_s",
      .type = FIELD_NUMBER,
      .min = 0.001,
      .max = 86400,
      .fallback = "300",
      .help = "The longest wait for approval, unless a rule sets its own" },
    { 0 },
};

static char *read_key_file(const char *path, struct error *err)
{
    auto_buffer struct buffer saved = { 0 }, text = { 0 };
    if (file_read(path, 4096, &saved, err) < 0)
        return NULL;
    utf8_from_saved_file(&text, buffer_text(&saved), saved.size);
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
    json_auto_t *description = json_pack("{ss ss sb}", "key_id", ADMIN_KEY_ID, "name", ADMIN_KEY_ID, "admin", true);
    self->admin = key_add(self, description, sha256)->principal;
    return 0;
}

static void hash_of_declared(char sha256[SHA256_HEX_SIZE], const json_t *declared)
{
    const char *key = json_get_text(declared, "key");
    if (key)
        sha256_hex(sha256, key, strlen(key));
    else
        snprintf(sha256, SHA256_HEX_SIZE, "%s", json_get_text(declared, "key_sha256"));
}

/* Adds the key to the sets `names` and `hashes`. */
static int check_unique(const json_t *declared, json_t *names, json_t *hashes, struct error *err)
{
    const char *name = json_get_text(declared, "name");
    char sha256[SHA256_HEX_SIZE];
    hash_of_declared(sha256, declared);
    if (json_object_get(names, name))
        return error_set(err, ERR_INVALID, "another key has this name");
    if (json_object_get(hashes, sha256))
        return error_set(err, ERR_INVALID, "another key has the same secret");
    json_object_set_new(names, name, json_true());
    json_object_set_new(hashes, sha256, json_true());
    return 0;
}

int access_check_keys(const struct access_options *options, json_t *fault_path, struct error *err)
{
    json_auto_t *names = json_object(), *hashes = json_object();
    size_t i;
    json_t *declared;
    json_array_foreach (json_object_get(options->settings, "keys"), i, declared) {
        json_auto_t *steps = json_pack("[sI]", "keys", (json_int_t)i);
        if (check_unique(declared, names, hashes, err) == 0 && key_check_names(options, declared, steps, err) == 0)
            continue;
        json_array_extend(fault_path, steps);
        return error_wrap(err, "access.keys[%zu] (%s)", i, json_get_text(declared, "name"));
    }
    return 0;
}

static int add_declared_key(struct access *self, const json_t *declared, struct error *err)
{
    /* The id follows the name, so that a key keeps what it owns when its secret is replaced. */
    auto_free char *key_id = xasprintf("config-%s", json_get_text(declared, "name"));
    char sha256[SHA256_HEX_SIZE];
    hash_of_declared(sha256, declared);
    if (map_get(&self->keys_by_hash, sha256))
        return error_set(err, ERR_INVALID, "the admin key has the same secret");
    const char *loophole = policy_loophole(json_object_get(declared, "policy"));
    if (loophole)
        log_warning("policy_loophole", "key_id", key_id, "notice", loophole);
    json_auto_t *description = key_description_new(key_id, declared, "config");
    key_add(self, description, sha256);
    return 0;
}

static int load_keys(struct access *self, const json_t *settings, struct error *err)
{
    if (add_admin_key(self, err) < 0)
        return -1;
    if (store_is_temporary(self->options.store))
        return 0;
    size_t i;
    json_t *declared;
    json_array_foreach (json_object_get(settings, "keys"), i, declared) {
        if (add_declared_key(self, declared, err) < 0)
            return error_wrap(err, "access.keys[%zu] (%s)", i, json_get_text(declared, "name"));
    }
    return keys_load_stored(self, err);
}

struct access *access_new(const struct access_options *options, struct error *err)
{
    struct access *self = xnew(struct access);
    self->options = *options;
    self->options.settings = NULL;
    self->approval_timeout_s = json_get_number(options->settings, "approval_timeout_s", DEFAULT_APPROVAL_TIMEOUT_S);
    list_init(&self->keys);
    list_init(&self->approvals);
    if (load_keys(self, options->settings, err) < 0)
        access_destroy(&self);
    return self;
}

void access_destroy(struct access **self)
{
    if (!*self)
        return;
    store_flush((*self)->options.store);
    struct access *access = take_ptr(self);
    approvals_drop(access);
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
    const struct key *found = map_get(&self->keys_by_hash, sha256);
    if (found && !found->principal->revoked)
        return found->principal;
    error_set(err, ERR_UNAUTHENTICATED, "%s", found ? "this key has been revoked" : "this key is not known here");
    return NULL;
}

struct principal *access_local_admin(struct access *self)
{
    return self->admin;
}

struct principal *access_named(struct access *self, const char *name)
{
    list_each (key, &self->keys, struct key, link) {
        if (!key->principal->revoked && strcmp(key->principal->name, name) == 0)
            return key->principal;
    }
    return NULL;
}

enum admission access_admit(struct access *self, const struct admission_request *request, struct approval **pending,
                            struct error *err)
{
    if (request->principal->revoked) {
        error_set(err, ERR_UNAUTHENTICATED, "this key has been revoked");
        return ADMIT_REFUSED;
    }
    struct verdict verdict;
    if (policy_decide(request->principal->policy, request, clock_monotonic_ms(), &verdict, err) < 0)
        return ADMIT_REFUSED;
    if (!verdict.needs_approval)
        return ADMIT_ALLOWED;
    return approval_ask(self, request, verdict.approval_timeout_s, pending, err);
}
