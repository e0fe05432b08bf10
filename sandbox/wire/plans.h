/* plans.h: the heads of the parcels that pass between the broker and the small executables. */
#pragma once

#include "sandbox/limits/cgroup.h"
#include "sandbox/limits/confine.h"

#include <limits.h>

#define SLOT_COUNT 16384 /* Host ids for each root broker. Slot 0 is its templates'. */
#define MIB (INT64_C(1) << 20)

/* From the broker to the spawner, once. */
struct spawner_plan {
    char libexec[PATH_MAX], share[PATH_MAX];
    char temp_folder[PATH_MAX]; /* Empty for the default. */
    uint32_t first_uid;         /* 0 for the default. */
    bool use_cgroups;
    bool ask_systemd;
};

/* The spawner's answer. */
struct host {
    bool separate_users; /* If so, a jail's host uid and gid are `uid` + its slot; otherwise its slot is 0. */
    uint32_t uid, gid;
    struct cgroup_tree cgroups;
    char cgroup_advice[400];
    bool dies_as_one; /* If the host or a limit above the broker kills one process for memory, it kills all. */
};

enum workspace_kind { WORKSPACE_IN_MEMORY, WORKSPACE_TEMPORARY, WORKSPACE_GIVEN };

/* BUILD_MOUNTS alternates host and inside paths. The other two are for templates. */
enum build_list { BUILD_MOUNTS, BUILD_ARGV, BUILD_ENVP };

struct build_plan {
    bool is_template, builds_environment;
    uint64_t serial; /* Names its cgroup and temporary folder. */
    uint32_t slot;
    struct jail_limits limits;
    struct confinement confinement;
    enum workspace_kind workspace;
    char workspace_folder[PATH_MAX];
};

enum spawn_list { SPAWN_ARGV, SPAWN_ENVP };

struct spawn_plan {
    char cwd[PATH_MAX];
    int8_t fd_positions[4]; /* Where in the message each descriptor is, or 0 for none. */
    bool has_terminal;
    uint16_t columns, rows;
    uint64_t cpu_s, file_bytes, open_files, stack_bytes;
};
