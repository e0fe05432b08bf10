/* identity.h: the host ids that jails run under, and the user namespaces that map them. */
#pragma once

#include "sandbox/wire/plans.h"

struct id_map {
    uint32_t inside_uid, inside_gid, outside_uid, outside_gid, count;
};

/* Fills in `host`'s ids. Under root it reserves a range that no other living broker has. */
MUST_USE int identity_choose(const struct spawner_plan *plan, struct host *host, struct error *err);

/* Moves the caller into a new user namespace in which its own ids read SANDBOX_UID. `proc` is a /proc that shows it. */
MUST_USE int identity_unshare(int proc, struct error *err);

/* Returns a descriptor of a new user namespace. Needs root. */
MUST_USE int identity_new_namespace(const struct id_map *map, struct error *err);
