/* env.h: the environment of a kernel, a command or a job. Each is a JSON object that starts as env_base, with layers
 * put over it: the profile's, the language's, the sandbox's and the call's. */
#pragma once

#include "base/string_list.h"

#include <jansson.h>

/* A new object: HOME, USER, LANG, and the caps that keep BLAS and OpenMP to `cpus` threads or the cores online. */
json_t *env_base(double cpus);
/* Appends NAME=value for each entry. */
void env_to_strings(const json_t *env, struct strings *out);
