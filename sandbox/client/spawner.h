/* spawner.h: the broker's handle on the process that builds jails. They all die with it, and it with the broker.
 *
 * Rules for all of sandbox/: loop thread only; no callback runs from inside the call that set it up; anything may be
 * destroyed from any callback, and is silent afterwards; an error return means no callback.
 *
 *     spawner_new -> jail_new -> process_spawn or template_spawn -> ... -> jail_destroy -> spawner_destroy */
#pragma once

#include "base/error.h"
#include "base/events.h"
#include "base/schema.h"
#include "sandbox/wire/spec.h"

struct host;
struct leases;
struct spawner;

/* The config file's section "confinement". */
extern const struct field confinement_settings[];

/* Blocks for a few milliseconds: call it before any thread starts. It also sweeps up after dead brokers and raises
 * this process's soft limit on descriptors. `settings` is the checked section, or NULL for the defaults.
 * `died` (may be NULL) runs at most once; every jail and template then ends too. The error names a remedy. */
struct spawner *spawner_new(uv_loop_t *loop, const json_t *settings, event_fn *died, void *arg, struct error *err);

/* Destroy its jails and templates first. Blocks until their processes, cgroups and folders are gone. */
void spawner_destroy(struct spawner **self);

/* What a jail whose files are all in memory gets here. */
struct jail_enforcement spawner_enforcement(const struct spawner *self);
/* "v1", "v2" or "none". */
const char *spawner_cgroup_version(const struct spawner *self);
/* Why there is no cgroup and how to get one, or NULL. */
const char *spawner_cgroup_advice(const struct spawner *self);
/* NULL unless one process's death for want of memory can take the broker with it. */
const char *spawner_oom_advice(const struct spawner *self);
/* Whether each jail gets a host uid of its own, which takes a broker that runs as root. */
bool spawner_separates_users(const struct spawner *self);

uv_loop_t *spawner_loop(const struct spawner *self);
/* What it found and claimed on this machine: see wire/plans.h. */
const struct host *spawner_host(const struct spawner *self);
/* Where jails and templates are ordered: see lease.h. */
struct leases *spawner_leases(struct spawner *self);
