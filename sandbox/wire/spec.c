#include "sandbox/wire/spec.h"

const char *enforcement_name(enum enforcement level)
{
    static const char *const names[] = {
        [ENFORCED_NONE] = "none", [ENFORCED_WATCHED] = "watched", [ENFORCED_HARD] = "hard"
    };
    return names[level];
}
