/* env.h: the rules for `env`, wherever it is given, and the layers that go over sandbox/client/env.h's base. */
#pragma once

#include "base/schema.h"
#include "base/string_list.h"

struct profile;
struct sandbox_limits;
struct sandbox_record;

#define ENV_FIELD                                                                                                      \
    {                                                                                                                  \
        .name = "env", .type = FIELD_MAP, .max = 256, .item = &env_value_field, .check = check_env                     \
    }

extern const struct field env_value_field;

/* Names match [A-Za-z_][A-Za-z0-9_]*, and the whole is at most 1 MiB. */
int check_env(const json_t *value, struct error *err);

/* A new object of what is one sandbox's own, and so must never reach a template: its proxy, placeholders, home and
 * `env`. */
json_t *env_of_sandbox(const struct sandbox_record *record, const struct profile *profile);
/* Puts the profile's layer beneath a kernel spec's `env`, which it replaces. */
void env_for_kernel(const struct profile *profile, json_t **language_env);
/* Appends NAME=value for a command, a process or a job. `own` is its sandbox's layer or its language's. Either it or
 * `call_env` may be NULL. */
void env_for_program(const struct profile *profile, const struct sandbox_limits *limits, const json_t *own,
                     const json_t *call_env, struct strings *out);
