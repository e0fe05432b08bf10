#include "broker/access/grants.h"

#include "base/json.h"
#include "broker/access/webhook.h"

#include <stdio.h>
#include <string.h>

#define HEX_DIGITS "0123456789abcdef"

const struct field key_quota_fields[] = {
    { .name = "sandboxes", .type = FIELD_INTEGER, .min = 1, .max = 1e6, .help = "Live sandboxes and jobs" },
    { .name = "memory_mb", .type = FIELD_INTEGER, .min = 1, .max = 1e9, .help = "The sum of their memory limits" },
    { .name = "disk_mb",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 1e9,
      .help = "The sum of their disk limits; also the total size of the key's workspaces" },
    { .name = "cpu_s",
      .type = FIELD_NUMBER,
      .min = 0.001,
      .max = 1e11,
      .help = "A budget of CPU seconds, for all its sandboxes and jobs" },
    { .name = "cpu_per",
      .type = FIELD_STRING,
      .choices = cpu_period_names,
      .help =
          "When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time" },
    { 0 },
};

const struct field key_profile_field = { .type = FIELD_STRING, .min = 1, .max = 64 };

static int check_operation_names(const struct known_names *known, const json_t *policy, json_t *fault_path,
                                 struct error *err)
{
    const char *name;
    json_t *rule;
    json_object_foreach (json_object_get(policy, "operations"), name, rule) {
        bool is_for_a_tool = strncmp(name, POLICY_TOOL_CALL ":", sizeof(POLICY_TOOL_CALL)) == 0;
        if (is_for_a_tool || strcmp(name, POLICY_ANY_CODE) == 0 || known->operation_exists(known->arg, name))
            continue;
        json_auto_t *steps = json_pack("[sso]", "policy", "operations", json_text(name));
        json_array_extend(fault_path, steps);
        return error_set(err, ERR_INVALID, "policy.operations: there is no operation named \"%s\"", name);
    }
    return 0;
}

int grants_check_names(const struct known_names *known, const json_t *description, json_t *fault_path,
                       struct error *err)
{
    if (check_operation_names(known, json_object_get(description, "policy"), fault_path, err) < 0)
        return -1;
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(description, "profiles"), i, name) {
        if (known->profile_exists(known->arg, json_string_value(name)))
            continue;
        json_auto_t *steps = json_pack("[sI]", "profiles", (json_int_t)i);
        json_array_extend(fault_path, steps);
        return error_set(err, ERR_INVALID, "profiles: there is no profile named \"%s\"", json_string_value(name));
    }
    return 0;
}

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
    { .name = "name",
      .type = FIELD_STRING,
      .required = true,
      .min = 1,
      .max = 64,
      .check = check_declared_name,
      .help = "The key's id is config-NAME, so it keeps what it owns when its secret changes" },
    { .name = "key",
      .type = FIELD_STRING,
      .max = 256,
      .check = check_key_form,
      .help = "The secret: e2b_ and at least 32 lowercase hex digits" },
    { .name = "key_sha256",
      .type = FIELD_STRING,
      .check = check_hash_form,
      .help = "The SHA-256 of the secret, in place of `key`" },
    { .name = "admin", .type = FIELD_BOOLEAN, .help = "An admin sees everything, and may use every profile" },
    KEY_GRANT_FIELDS,
    { KEY_EXPIRY_FIELD },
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
    { .name = "approval_webhook", .type = FIELD_OBJECT, .fields = webhook_fields },
    { 0 },
};

void grants_declared_hash(char sha256[SHA256_HEX_SIZE], const json_t *declared)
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
    grants_declared_hash(sha256, declared);
    if (json_object_get(names, name))
        return error_set(err, ERR_INVALID, "another key has this name");
    if (json_object_get(hashes, sha256))
        return error_set(err, ERR_INVALID, "another key has the same secret");
    json_object_set_new(names, name, json_true());
    json_object_set_new(hashes, sha256, json_true());
    return 0;
}

int grants_check_declared(const struct known_names *known, const json_t *settings, json_t *fault_path,
                          struct error *err)
{
    json_auto_t *names = json_object(), *hashes = json_object();
    size_t i;
    json_t *declared;
    json_array_foreach (json_object_get(settings, "keys"), i, declared) {
        json_auto_t *steps = json_pack("[sI]", "keys", (json_int_t)i);
        if (check_unique(declared, names, hashes, err) == 0 && grants_check_names(known, declared, steps, err) == 0)
            continue;
        json_array_extend(fault_path, steps);
        return error_wrap(err, "access.keys[%zu] (%s)", i, json_get_text(declared, "name"));
    }
    return 0;
}
