/* cgroup.h: a jail's control group, on cgroup v1 or v2. Whatever the tree lacks is skipped or reads as 0. */
#pragma once

#include "sandbox/wire/message.h"
#include "sandbox/wire/spec.h"

#define CGROUP_PATH_SIZE 1024

enum cgroup_role { CGROUP_MEMORY, CGROUP_PIDS, CGROUP_CPU, CGROUP_CPU_TIME, CGROUP_FREEZER, CGROUP_ROLE_COUNT };

/* A broker's own groups, which hold one group per jail. Roles share a folder when they share a hierarchy. */
struct cgroup_tree {
    int version;                                       /* 1, 2, or 0 for none. */
    char folders[CGROUP_ROLE_COUNT][CGROUP_PATH_SIZE]; /* Empty for a missing role. */
};

struct cgroup {
    const struct cgroup_tree *tree;
    uint64_t serial;
};

enum cgroup_counter { COUNTER_CPU_US, COUNTER_MEMORY, COUNTER_MEMORY_PEAK, COUNTER_CACHE, COUNTER_OOM_KILLS };

bool cgroup_tree_has(const struct cgroup_tree *tree, enum cgroup_role role);
/* Whether `role` is the first that uses its folder. */
bool cgroup_tree_leads(const struct cgroup_tree *tree, enum cgroup_role role);

MUST_USE int cgroup_create(struct cgroup self, const struct jail_limits *limits, struct error *err);
MUST_USE int cgroup_limit_memory(struct cgroup self, int64_t bytes, struct error *err);
/* Waits a little for the last processes to leave. */
void cgroup_remove(struct cgroup self);

/* Appends the files to which a single-threaded process writes "0" to move in. They carry the opener's rights. */
MUST_USE int cgroup_open_doors(struct cgroup self, struct message_fds *doors, struct error *err);
MUST_USE int cgroup_enter(const int *doors, size_t count, struct error *err);
/* For CLONE_INTO_CGROUP; -1 unless the tree is v2. */
int cgroup_open_folder(struct cgroup self);

uint64_t cgroup_read(struct cgroup self, enum cgroup_counter counter);
/* Returns -1 with errno set. */
int cgroup_freeze(struct cgroup self, bool frozen);
