/* spec.h: what a jail is made of, and the fixed facts inside it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SANDBOX_USER "user"
#define SANDBOX_UID 1000 /* The gid too. */
#define SANDBOX_HOSTNAME "sandbox"
#define SANDBOX_WORKSPACE "/workspace"
#define SANDBOX_HOME "/home/user"                /* A second view of the workspace. */
#define SANDBOX_RUN "/run/cellblock"             /* Writable scratch space, like /tmp, /var/tmp and /dev/shm. */
#define SANDBOX_LIBEXEC "/opt/cellblock/libexec" /* Our libexec/cellblock, read-only. */
#define SANDBOX_ENVIRONMENT "/opt/environment"   /* Where an environment is built, and where it is used. */
#define SANDBOX_IMAGE "/opt/cellblock/image" /* A folder that is mounted here is the root, in place of the host's. */
#define SANDBOX_DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
#define JAIL_MAX_MOUNTS 128

/* Each must be positive. */
struct jail_limits {
    int64_t memory_mb;
    double cpus;
    int64_t processes; /* Threads count too. */
    /* Up to `memory_mb`, all writable space is one tmpfs of this size, counted in `memory_mb`. Above it, or with a
     * `workspace_folder`, the workspace is a host folder whose use is watched. */
    int64_t disk_mb;
};

/* A host file or folder, shown read-only with nothing around it. Parents are mounted before what lies inside them. */
struct jail_mount {
    const char *host_path;
    const char *inside_path; /* Absolute. NULL means the same as `host_path`. */
};

struct jail_spec {
    struct jail_limits limits;
    /* On top of the base system: /usr, /bin, /lib and kin, a generated /etc, and SANDBOX_LIBEXEC. */
    const struct jail_mount *mounts;
    size_t mount_count;
    /* An existing host folder to use as the workspace, or NULL. Its parent should be closed to other users. Its
     * content is given to the jail's host identity before `ready`. One live jail at a time may use it. */
    const char *workspace_folder;
    /* The workspace is also at SANDBOX_ENVIRONMENT, and the mounts can be read as their owners read them. */
    bool builds_environment;
    bool forbid_exec;  /* No program can be started, except as process.h says under `locks_itself`. */
    bool require_hard; /* Refuse unless the kernel enforces the memory, CPU and process limits. */
};

enum enforcement { ENFORCED_NONE, ENFORCED_WATCHED, ENFORCED_HARD };

struct jail_enforcement {
    enum enforcement memory, cpus, processes, disk;
};

/* "none", "watched" or "hard". */
const char *enforcement_name(enum enforcement level);
