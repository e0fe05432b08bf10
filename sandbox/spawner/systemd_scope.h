/* systemd_scope.h: asking systemd for a cgroup, as `systemd-run --scope -p Delegate=yes` does. */
#pragma once

#include <stdbool.h>

/* Asks the user's manager, or the system's for root, to move the caller into a new delegated scope. */
bool systemd_scope_request(void);
