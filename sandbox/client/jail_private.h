/* jail_private.h: a sandbox as its processes and requests see it. */
#pragma once

#include "sandbox/client/jail.h"
#include "sandbox/client/lease.h"

enum jail_state { JAIL_BUILDING, JAIL_READY, JAIL_ENDED, JAIL_DESTROYED };

struct jail {
    struct spawner *spawner;
    enum jail_state state;
    int holds; /* The caller's, and one for each callback in progress. */
    struct jail_events events;
    void *arg;
    struct lease *lease;
    struct channel *control; /* To pid 1; NULL once it has ended. */
    int root, pidfd;
    struct cgroup cgroup;
    uid_t host_uid;
    gid_t host_gid;
    struct confinement confinement;
    bool workspace_on_disk;
    bool frozen;
    struct jail_usage usage;
    uint64_t oom_kills;
    struct list errands;
    uint32_t last_errand_id;
};

/* A process or a request: something that pid 1 answers by its id. */
struct errand {
    struct list link;
    struct jail *jail; /* NULL once that has ended or been destroyed. */
    uint32_t id;
    const struct errand_type *type;
};

struct errand_type {
    void (*answered)(struct errand *self, const struct message *message, struct message_fds *fds);
    /* May be NULL. Must not call back. */
    void (*jail_ready)(struct errand *self);
    /* It is already detached. `err` is NULL if the sandbox was destroyed, and no callback may run then. */
    void (*abandoned)(struct errand *self, const struct error *err);
};

/* ERR_GONE if it has ended. */
MUST_USE int jail_check_alive(const struct jail *self, struct error *err);
/* Keeps the figures in `usage` and `oom_kills` for after the end. */
void jail_read_last_figures(struct jail *self);

void errand_attach(struct errand *self, struct jail *jail, const struct errand_type *type);
void errand_detach(struct errand *self);
/* Fills in the id. Does nothing once detached. */
void errand_send(const struct errand *self, struct message message, const struct message_fds *fds);
