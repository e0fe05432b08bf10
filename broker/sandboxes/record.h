/* record.h: what a sandbox is, apart from anything that runs: enough to describe it, and to build it again under the
 * same id and token. A record owns all that it points to. Start from a zeroed struct. */
#pragma once

#include "broker/sandboxes/profile.h"

#define SANDBOX_ID_SIZE 64
#define SANDBOX_TOKEN_SIZE 49

struct sandbox_record {
    char id[SANDBOX_ID_SIZE];
    char access_token[SANDBOX_TOKEN_SIZE]; /* A secret that stands for the owner's key, on this sandbox alone. */
    char *key_id;                          /* NULL in the pool. */
    char *profile;
    char *environment;      /* NULL for the host's software. */
    char *workspace;        /* NULL unless it has a named one. */
    const char *home;       /* SANDBOX_WORKSPACE or SANDBOX_HOME: the same folder. Relative paths start here. */
    json_t *env, *metadata; /* NULL stands for an empty object. */
    json_t *ports;          /* Those exposed, by number: {token, public}. NULL likewise. */
    json_t *secrets;        /* Its own, or NULL. After a restart they have no values until it wakes. */
    json_t *narrowing;      /* What it gave up of its network, or NULL. */
    struct sandbox_limits limits;
    double ttl_s, idle_s, sleep_s; /* 0 means none. */
    int64_t created_us;
    int64_t expires_us; /* 0 means never. It moves on when a pause ends, by the length of the pause. */
    int64_t paused_us;  /* 0 unless it is paused. */
    bool network;       /* Its profile allows some, and it has not given that up. */
    bool durable;       /* It is saved, may sleep, and outlasts the broker. */
    bool public_ports;  /* Ports that are not exposed need no token either. */
    bool is_default, pauses_on_expiry, resumes_on_use;
};

/* A new id and token, with the profile's limits and no owner. `config` is the broker's. */
void record_init(struct sandbox_record *out, const json_t *config, const struct profile *profile);
/* Gives a fresh record its owner and what create_sandbox's checked `args` ask for. */
MUST_USE int record_parse(struct sandbox_record *self, const json_t *config, const struct profile *profile,
                          const struct principal *owner, const json_t *args, struct error *err);
/* Applies those of ttl_s (counted from `from_us`), idle_s, sleep_s and metadata that `args` has. A failure changes
 * nothing. */
MUST_USE int record_update(struct sandbox_record *self, const json_t *config, const json_t *args, int64_t from_us,
                           struct error *err);
void record_free(struct sandbox_record *self);

/* The stored form of an owned record. It holds the token and `env`, so it is never shown to a client. Of its
 * secrets it holds no value. */
json_t *record_to_json(const struct sandbox_record *self);
/* Refuses a newer version, and anything missing or malformed. It does not check the record against today's keys and
 * profiles. */
MUST_USE int record_from_json(struct sandbox_record *out, const json_t *stored, struct error *err);

/* The arguments of create_sandbox that make one with its environment and limits. They can be exported. */
json_t *record_settings(const struct sandbox_record *self, const struct profile *profile);
/* The same, with its labels, clocks and secrets too, for a fork. */
json_t *record_fork_args(const struct sandbox_record *self, const struct profile *profile);

/* The absolute form of `cwd`, which may be NULL for the home. A new string. */
char *record_folder(const struct sandbox_record *self, const char *cwd);
/* Whether its kernels start with the folder and the variables that they have in a pool. */
bool record_suits_ready_kernels(const struct sandbox_record *self);
