/* parameters.h: a notebook's parameters, from the command line to the cell that sets them, as papermill has them. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#include <jansson.h>

struct parameter_flags {
    struct strings files;      /* Each holds a JSON object. */
    struct strings typed, raw; /* NAME=VALUE. They go over the files, in this order. */
};

void parameter_flags_free(struct parameter_flags *self);

/* A new {name: value}. A typed value is True, False, None or a number if it reads as one, and else text. */
json_t *parameters_read(const struct parameter_flags *flags, struct error *err);

/* The new code that sets them. `language` is NULL for Python. `defaults` is the code of the cell tagged `parameters`,
 * or NULL; a name that it does not have gets a note on stderr. */
char *parameters_code(json_t *parameters, const char *language, const char *defaults, struct error *err);
