/* cgroup_tree.h: finding a place for this broker's cgroups, always beneath its own. */
#pragma once

#include "sandbox/wire/plans.h"

/* Fills `host->cgroups` with what can be had, and `host->cgroup_advice` if a limit is missing. In a group that is
 * the broker's own, it turns `memory.oom.group` off. */
void cgroup_tree_create(const struct spawner_plan *plan, struct host *host);
/* Frozen v1 processes cannot die until this has run. */
void cgroup_tree_thaw(const struct cgroup_tree *tree);
void cgroup_tree_remove(const struct cgroup_tree *tree);
