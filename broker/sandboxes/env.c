#include "broker/sandboxes/env.h"
#include "broker/sandboxes/outlet.h"

#include "base/json.h"
#include "broker/languages/languages.h"
#include "broker/sandboxes/record.h"
#include "sandbox/client/env.h"
#include "sandbox/egress/network.h"
#include "sandbox/egress/secrets.h"

#include <ctype.h>
#include <string.h>

#define MAX_NAME_BYTES 256
#define MAX_TOTAL_BYTES (1 << 20)

const struct field env_value_field = { .type = FIELD_STRING, .max = 32768 };

static bool is_variable_name(const char *name)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return length > 0 && length <= MAX_NAME_BYTES && !name[length] && !isdigit((unsigned char)name[0]);
}

int check_env(const json_t *value, struct error *err)
{
    size_t total = 0;
    const char *name = NULL;
    json_t *text = NULL;
    json_object_foreach ((json_t *)value, name, text) {
        if (!is_variable_name(name))
            return error_set(err, ERR_INVALID,
                             "the name \"%.64s\" must match [A-Za-z_][A-Za-z0-9_]*, in %d bytes or fewer", name,
                             MAX_NAME_BYTES);
        total += strlen(name) + json_string_length(text);
    }
    if (total > MAX_TOTAL_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the limit is %d bytes in all, and this is %zu", MAX_TOTAL_BYTES, total);
    return 0;
}

/* pip would try again for 11 s. Its first retry comes at once, and is what makes it print the cause. */
static void make_pip_give_up(json_t *env)
{
    json_object_set_new(env, "PIP_RETRIES", json_string("1"));
}

static json_t *env_of_profile(const struct profile *profile)
{
    /* The system is read-only, so packages go to the workspace, and their programs are found there. */
    json_t *env = json_pack("{ss ss ss ss ss ss}", "LOGNAME", SANDBOX_USER, "SHELL", "/bin/bash",
                            "PIP_BREAK_SYSTEM_PACKAGES", "1", "PIP_DISABLE_PIP_VERSION_CHECK", "1", "NPM_CONFIG_PREFIX",
                            SANDBOX_WORKSPACE "/.local", "NPM_CONFIG_UPDATE_NOTIFIER", "false");
    /* An environment's own git would look beside itself. */
    json_object_set_new(env, "GIT_CONFIG_SYSTEM", json_string("/etc/gitconfig"));
    /* The sanitizers' leak check needs ptrace. Refused that, it fails the program before its output is flushed. */
    json_object_set_new(env, "LSAN_OPTIONS", json_string("detect_leaks=0"));
    if (!egress_wanted(profile->network))
        make_pip_give_up(env);
    json_object_update(env, profile->runtime->env);
    const char *path = json_get_text(env, "PATH");
    json_object_set_new(env, "PATH",
                        json_textf(SANDBOX_WORKSPACE "/.local/bin:%s", path ? path : SANDBOX_DEFAULT_PATH));
    json_object_update(env, (json_t *)profile->env);
    return env;
}

json_t *env_of_sandbox(const struct sandbox_record *record, const struct profile *profile)
{
    json_t *env = record->network ? egress_environment(profile->network) : json_object();
    if (!record->network && egress_wanted(profile->network))
        make_pip_give_up(env);
    if (strcmp(record->home, SANDBOX_WORKSPACE) != 0)
        json_object_set_new(env, "HOME", json_string(record->home));
    if (outlet_needs_bundle(record, profile))
        json_object_update_new(env, egress_trust_environment());
    json_auto_t *secrets = outlet_secrets(record, profile);
    json_object_update_new(env, secrets_environment(secrets));
    json_object_update(env, record->env);
    return env;
}

void env_for_kernel(const struct profile *profile, json_t **language_env)
{
    json_t *env = env_of_profile(profile);
    /* The runtime's plain PATH must not undo the profile's. */
    if (json_equal(json_object_get(*language_env, "PATH"), json_object_get(profile->runtime->env, "PATH")))
        json_object_del(*language_env, "PATH");
    json_object_update_new(env, *language_env);
    *language_env = env;
}

void env_for_program(const struct profile *profile, const struct sandbox_limits *limits, const json_t *own,
                     const json_t *call_env, struct strings *out)
{
    json_auto_t *env = env_base(limits->cpus);
    json_object_update_new(env, env_of_profile(profile));
    json_object_update(env, (json_t *)own);
    json_object_update(env, (json_t *)call_env);
    env_to_strings(env, out);
}
