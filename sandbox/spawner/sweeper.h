/* sweeper.h: giving back the cgroups and the folder that the keeper claimed, even if the keeper is killed.
 * A process frozen by cgroup v1 does not die of SIGKILL, so Linux alone would leave a paused jail behind. */
#pragma once

#include "sandbox/spawner/site.h"

#include <sys/types.h>

/* Forks a process that sweeps when this one has ended. Returns its pid, or -1. */
pid_t sweeper_start(const struct site *site, struct error *err);
/* Sweeps now, and then ends `sweeper`, if that is a pid. */
void sweeper_finish(const struct site *site, pid_t sweeper);
