/* profile.h: the operator's named tiers of limits, interpreter, mounts and network. A profile never
 * changes and lasts as long as the broker, even when a reload has put another in its place. */
#pragma once

#include "base/schema.h"

#include <stdint.h>

struct broker;
struct environment;
struct kernel_spec;
struct languages;
struct principal;
struct profiles;
struct jail_spec;

struct sandbox_limits {
    int64_t memory_mb, processes, disk_mb, contexts;
    double cpus;
};

struct profile {
    const char *name;
    const json_t *source; /* All the settings that it was made from. */
    struct sandbox_limits limits;
    bool forbid_programs, require_hard_limits, durable;
    const json_t *allowed_imports; /* NULL allows all. */
    const json_t *network;         /* NULL allows none. */
    const json_t *secrets;         /* May be NULL. */
    bool has_more_roots;           /* The setting egress.ca_file. */
    const json_t *env;
    const json_t *mcp_servers;             /* By name; may be NULL. It holds credentials. */
    const json_t *preload;                 /* NULL means the kernel.preload setting. */
    const struct runtime *runtime;         /* Its interpreter: see languages.h. */
    const struct environment *environment; /* NULL for the host's software. */
    const json_t *own_mounts;              /* Those that the operator listed: [{host, inside}], or NULL. */
    struct jail_mount *mounts;
    size_t mount_count;
};

/* One entry of the config file's `profiles`, and a request's `limits`. */
extern const struct field profile_fields[];
extern const struct field limit_fields[];

struct profiles *profiles_new(struct broker *broker, struct error *err);
void profiles_destroy(struct profiles **self);

/* Takes `next`. Unless they are all as before, its profiles are the ones that are chosen from now on. */
void profiles_replace(struct profiles *self, struct profiles *next);
/* Whether the profile of that name is still what it was when `profile` was made. */
bool profiles_hold_the_like(const struct profiles *self, const struct profile *profile);

bool profile_is_shipped(const char *name);
bool profiles_exist(const struct profiles *self, const char *name);

/* The named profile, or with a NULL name the key's first. 400 if unknown, 403 if the key may not use it. A NULL
 * `principal` may use any. */
const struct profile *profiles_choose(const struct profiles *self, const struct principal *principal, const char *name,
                                      struct error *err);
/* The same profile with the software of `environment`, unless that is NULL. Hold its environment to use it beyond
 * this turn of the loop, as sandbox_new does. */
const struct profile *profiles_resolve(struct profiles *self, const struct principal *principal, const char *name,
                                       const char *environment, struct error *err);
/* The configured profiles in order; NULL past the end. */
const struct profile *profiles_at(const struct profiles *self, size_t index);

/* The profile's limits, lowered by `requested` (checked by limit_fields; may be NULL). Raising one is a 403. */
MUST_USE int profile_limits(const struct profile *self, const json_t *requested, struct sandbox_limits *out,
                            struct error *err);
/* A new array of the names in `mcp_servers`. */
json_t *profile_server_names(const struct profile *self);
/* A spec with the profile's mounts and rules, no network and no named workspace. It borrows from the profile. */
void profile_jail_spec(const struct profile *self, const struct sandbox_limits *limits, struct jail_spec *out);
/* Starts its template, if there is none. `done` is as for kernel_host_warm. */
MUST_USE int profile_warm(const struct profile *self, const struct broker *broker, void (*done)(void *arg), void *arg,
                          struct error *err);
/* Overwrites `out` with how this profile starts a kernel for `language`. */
MUST_USE int profile_kernel_spec(const struct profile *self, const struct languages *languages, const char *language,
                                 struct kernel_spec *out, struct error *err);
