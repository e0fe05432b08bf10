#include "broker/sandboxes/env.h"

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
