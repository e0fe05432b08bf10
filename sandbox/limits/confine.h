/* confine.h: the last steps, the same for a jail's pid 1 and for a template's fork. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define FORBID_EXEC_FOLDER "/etc/cellblock"
#define FORBID_EXEC_MARKER FORBID_EXEC_FOLDER "/forbid-exec"

/* Resource limits that stand in for a cgroup or a quota; 0 where there is no need. */
struct confinement {
    int64_t processes, data_bytes, file_bytes;
    bool forbid_exec;
};

/* Sets the resource limits, gives up every capability for good and loads the system call filter.
 * Call it inside the jail's own user namespace, where the limit on processes counts that jail alone. */
MUST_USE int confine(const struct confinement *confinement, struct error *err);

/* For every process but pid 1. Linux counts the descriptors in flight on sockets for each host user, against the
 * sender's limit on open files. So code gets at most half of the broker's limit, and cannot stop the broker or another
 * jail's pid 1 from passing theirs. Returns -1 with errno set. */
MUST_USE int confine_open_files(void);

/* Adds the filter that refuses execve, to every thread. Returns -1 with errno set. */
MUST_USE int confine_forbid_exec(void);

/* Lowers a resource limit, and never raises the hard one. Returns -1 with errno set. */
int confine_limit(int resource, uint64_t soft, uint64_t hard);

/* Makes `fds` the descriptors 0 to count - 1, and closes all others. At most 8; -1 leaves one closed. Those from
 * `inherited` on are close-on-exec. Returns -1 with errno set. */
MUST_USE int confine_descriptors(const int *fds, int count, int inherited);

/* Puts this process first in line when memory runs out, so that pid 1 outlives it. */
void confine_volunteer_for_oom(void);
