/* jail.h: one set of namespaces with its limits. spawner.h has the rules on callbacks.
 * Processes, dials and listens may be asked for before `ready`: they wait for it, which saves a round trip. */
#pragma once

#include "sandbox/client/spawner.h"

#include <sys/types.h>

struct conversations;
struct jail;
struct jail_request;
struct message;
struct message_fds;

enum jail_end {
    JAIL_END_FAILED, /* It could not be built; `ready` never ran. */
    JAIL_END_MEMORY, /* Its memory limit left no room even for pid 1. */
    JAIL_END_DISK,   /* Its watched workspace kept growing past the limit. */
    JAIL_END_DIED,   /* Its pid 1 or the spawner died. */
};

struct jail_events {
    event_fn *ready; /* May be NULL. */
    /* At most once, and before its processes and requests are told. The handle still needs jail_destroy. */
    void (*ended)(void *arg, enum jail_end cause, const struct error *err);
};

struct jail_usage {
    uint64_t cpu_us;
    uint64_t memory_bytes; /* Includes `cache_bytes`. */
    uint64_t memory_peak_bytes;
    uint64_t cache_bytes; /* Page cache and files in memory. */
    uint64_t disk_bytes;  /* For a workspace in a host folder, as of the last look. */
};

/* Copies `spec` and `events`. */
struct jail *jail_new(struct spawner *spawner, const struct jail_spec *spec, const struct jail_events *events,
                      void *arg, struct error *err);

/* Kills everything inside; the spawner clears up. Its processes and requests get no more callbacks, and their
 * handles may be destroyed before or after. A new jail on the same `workspace_folder` waits for this one to go. */
void jail_destroy(struct jail **self);
/* The same; `gone` runs once no process is left, and at the latest inside spawner_destroy. */
void jail_destroy_then(struct jail **self, event_fn *gone, void *arg);

/* ERR_GONE if it has ended. */
MUST_USE int jail_check_alive(const struct jail *self, struct error *err);
bool jail_forbids_exec(const struct jail *self);
/* The way to its pid 1: see conversation.h. */
struct conversations *jail_conversations(struct jail *self);
/* After `ready`: writes the request that moves a template's fork in, and appends the descriptors that it takes. */
MUST_USE int jail_invite(const struct jail *self, struct message *request, struct message_fds *fds, struct error *err);

/* Checks mounts as jail_new does, without touching the file system. */
MUST_USE int jail_check_mounts(const struct jail_mount *mounts, size_t count, struct error *err);

struct jail_enforcement jail_enforcement(const struct jail *self);
/* A few reads of kernel counters. Zeroes before `ready`; the last values read after `ended`. */
struct jail_usage jail_usage(struct jail *self);
/* One figure of the same, for one read where there is a cgroup. */
uint64_t jail_cpu_us(struct jail *self);
uint64_t jail_memory_peak_bytes(struct jail *self);
/* How many processes the memory limit has killed. Up to date when a process's `exited` runs. */
uint64_t jail_oom_kills(struct jail *self);
/* How many times the processes were killed because a watched workspace grew past its limit. Up to date likewise. */
uint64_t jail_disk_kills(const struct jail *self);

/* Changes the memory limit, after `ready`. Files in memory count against it, so it can fail or kill if they pass it.
 * Without a cgroup, no process gets more than 2 GiB above the limit that the jail began with. */
MUST_USE int jail_set_memory_limit(struct jail *self, int64_t memory_mb, struct error *err);

/* Stops or resumes every process. Requests made while it is frozen may wait for the thaw. */
MUST_USE int jail_freeze(struct jail *self, bool frozen, struct error *err);

/* An O_PATH descriptor of "/" inside, or -1 before `ready`. Borrowed until jail_destroy: dup it for pool work.
 * The writable mounts are the workspace (twice), /tmp, /var/tmp, /dev/shm and SANDBOX_RUN. */
int jail_root_fd(const struct jail *self);
/* The host identity of the jail's user, for setfsuid and setfsgid. Known from jail_new on. */
uid_t jail_host_uid(const struct jail *self);
gid_t jail_host_gid(const struct jail *self);

/* A close-on-exec, blocking pipe that the jail's user can reopen, as /dev/stdout does. */
MUST_USE int jail_pipe(const struct jail *self, int fds[2], struct error *err);

/* Owns `fd`, which is non-blocking and close-on-exec; or gets -1 and `err`. The request's handle is void by then.
 * When nothing listens, `err->system_errno` is ECONNREFUSED or ENOENT; a full backlog gives EAGAIN. */
typedef void jail_socket_fn(void *arg, int fd, const struct error *err);

/* Connect to a Unix stream socket, or to a TCP port on loopback (IPv4, then IPv6), inside. */
struct jail_request *jail_dial_unix(struct jail *self, const char *path, jail_socket_fn *done, void *arg,
                                    struct error *err);
struct jail_request *jail_dial_tcp(struct jail *self, uint16_t port, jail_socket_fn *done, void *arg,
                                   struct error *err);
/* Makes a socket that listens on 127.0.0.1:`port` inside. It exists before any process asked for later starts. */
struct jail_request *jail_listen(struct jail *self, uint16_t port, jail_socket_fn *done, void *arg, struct error *err);
/* Only before `done` has run. Clears the pointer; safe on NULL. */
void jail_request_cancel(struct jail_request **request);
