#include "sandbox/client/env.h"

#include "base/json.h"
#include "sandbox/wire/spec.h"

#include <unistd.h>

static long thread_count(double cpus)
{
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    if (cpus >= (double)online)
        return online;
    long whole = (long)cpus;
    return (double)whole < cpus ? whole + 1 : whole;
}

json_t *env_base(double cpus)
{
    json_auto_t *threads = json_textf("%ld", thread_count(cpus));
    return json_pack("{ss ss ss sO sO sO}", "HOME", SANDBOX_WORKSPACE, "USER", SANDBOX_USER, "LANG", "C.UTF-8",
                     "OMP_NUM_THREADS", threads, "OPENBLAS_NUM_THREADS", threads, "MKL_NUM_THREADS", threads);
}

void env_to_strings(const json_t *env, struct strings *out)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)env, name, value) {
        if (json_is_string(value))
            strings_addf(out, "%s=%s", name, json_string_value(value));
    }
}
