/* env.h: the rules for `env`, wherever it is given. */
#pragma once

#include "base/schema.h"

#define ENV_FIELD                                                                                                      \
    {                                                                                                                  \
        .name = "env", .type = FIELD_MAP, .max = 256, .item = &env_value_field, .check = check_env                     \
    }

extern const struct field env_value_field;

/* Names match [A-Za-z_][A-Za-z0-9_]*, and the whole is at most 1 MiB. */
int check_env(const json_t *value, struct error *err);
