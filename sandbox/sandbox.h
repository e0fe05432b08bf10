/* sandbox.h: one set of namespaces with its limits. spawner.h has the rules on callbacks.
 * Processes, dials and listens may be asked for before `ready`: they wait for it, which saves a round trip. */
#pragma once

#include "sandbox/spawner.h"

#include <sys/types.h>

struct sandbox;
struct sandbox_request;

enum sandbox_end {
    SANDBOX_END_FAILED, /* It could not be built; `ready` never ran. */
    SANDBOX_END_MEMORY, /* Its memory limit left no room even for pid 1. */
    SANDBOX_END_DISK,   /* Its watched workspace kept growing past the limit. */
    SANDBOX_END_DIED,   /* Its pid 1 or the spawner died. */
};

struct sandbox_events {
    event_fn *ready; /* May be NULL. */
    /* At most once, and before its processes and requests are told. The handle still needs sandbox_destroy. */
    void (*ended)(void *arg, enum sandbox_end cause, const struct error *err);
};

struct sandbox_usage {
    uint64_t cpu_us;
    uint64_t memory_bytes; /* Includes `cache_bytes`. */
    uint64_t memory_peak_bytes;
    uint64_t cache_bytes; /* Page cache and files in memory. */
    uint64_t disk_bytes;  /* For a workspace in a host folder, as of the last look. */
};

/* Copies `spec` and `events`. */
struct sandbox *sandbox_new(struct spawner *spawner, const struct sandbox_spec *spec,
                            const struct sandbox_events *events, void *arg, struct error *err);

/* Kills everything inside; the spawner clears up. Its processes and requests get no more callbacks, and their
 * handles may be destroyed before or after. A new sandbox on the same `workspace_folder` waits for this one to go. */
void sandbox_destroy(struct sandbox **self);
/* The same; `gone` runs once no process is left, and at the latest inside spawner_destroy. */
void sandbox_destroy_then(struct sandbox **self, event_fn *gone, void *arg);

/* Checks mounts as sandbox_new does, without touching the file system. */
MUST_USE int sandbox_check_mounts(const struct sandbox_mount *mounts, size_t count, struct error *err);

struct sandbox_enforcement sandbox_enforcement(const struct sandbox *self);
/* A few reads of kernel counters. Zeroes before `ready`; the last values read after `ended`. */
struct sandbox_usage sandbox_usage(struct sandbox *self);
/* One figure of the same, for one read where there is a cgroup. */
uint64_t sandbox_cpu_us(struct sandbox *self);
uint64_t sandbox_memory_peak_bytes(struct sandbox *self);
/* How many processes the memory limit has killed. Up to date when a process's `exited` runs. */
uint64_t sandbox_oom_kills(struct sandbox *self);
/* How many times the processes were killed because a watched workspace grew past its limit. Up to date likewise. */
uint64_t sandbox_disk_kills(const struct sandbox *self);

/* Changes the memory limit, after `ready`. Files in memory count against it, so it can fail or kill if they pass it.
 * Without a cgroup, no process gets more than 2 GiB above the limit that the sandbox began with. */
MUST_USE int sandbox_set_memory_limit(struct sandbox *self, int64_t memory_mb, struct error *err);

/* Stops or resumes every process. Requests made while it is frozen may wait for the thaw. */
MUST_USE int sandbox_freeze(struct sandbox *self, bool frozen, struct error *err);

/* An O_PATH descriptor of "/" inside, or -1 before `ready`. Borrowed until sandbox_destroy: dup it for pool work.
 * The writable mounts are the workspace (twice), /tmp, /var/tmp, /dev/shm and SANDBOX_RUN. */
int sandbox_root_fd(const struct sandbox *self);
/* The host identity of the sandbox's user, for setfsuid and setfsgid. Known from sandbox_new on. */
uid_t sandbox_host_uid(const struct sandbox *self);
gid_t sandbox_host_gid(const struct sandbox *self);

/* A close-on-exec, blocking pipe that the sandbox's user can reopen, as /dev/stdout does. */
MUST_USE int sandbox_pipe(const struct sandbox *self, int fds[2], struct error *err);

/* Owns `fd`, which is non-blocking and close-on-exec; or gets -1 and `err`. The request's handle is void by then.
 * When nothing listens, `err->system_errno` is ECONNREFUSED or ENOENT; a full backlog gives EAGAIN. */
typedef void sandbox_socket_fn(void *arg, int fd, const struct error *err);

/* Connect to a Unix stream socket, or to a TCP port on loopback (IPv4, then IPv6), inside. */
struct sandbox_request *sandbox_dial_unix(struct sandbox *self, const char *path, sandbox_socket_fn *done, void *arg,
                                          struct error *err);
struct sandbox_request *sandbox_dial_tcp(struct sandbox *self, uint16_t port, sandbox_socket_fn *done, void *arg,
                                         struct error *err);
/* Makes a socket that listens on 127.0.0.1:`port` inside. It exists before any process asked for later starts. */
struct sandbox_request *sandbox_listen(struct sandbox *self, uint16_t port, sandbox_socket_fn *done, void *arg,
                                       struct error *err);
/* Only before `done` has run. Clears the pointer; safe on NULL. */
void sandbox_request_cancel(struct sandbox_request **request);
