/* message.h: what the broker and the small executables say to each other over SOCK_SEQPACKET sockets. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Raise it, here and in the Python kernel's startup.py, with any change to what the broker, the small executables and
 * that kernel say to each other. */
#define WIRE_VERSION 1

#define CHANNEL_FD 3 /* Where each executable finds its socket. */
#define MESSAGE_MAX_FDS 12

enum message_type {
    MESSAGE_FAILED = 1, /* To the broker. `id` 0 means the sender itself. See message_failure. */
    MESSAGE_READY,      /* From pid 1: [root, pidfd]. From a template: [a socket it made]. Spawner: [struct host]. */

    MESSAGE_BUILD, /* To the spawner: enum build_fd. */

    MESSAGE_SPAWN,            /* To pid 1: [struct spawn_plan, the process's descriptors...] */
    MESSAGE_ADOPT,            /* pid */
    MESSAGE_SIGNAL,           /* signal */
    MESSAGE_SIGNAL_GROUP,     /* signal */
    MESSAGE_KILL_TREE,        /* SIGKILL */
    MESSAGE_KILL_DESCENDANTS, /* struct process_mark */
    MESSAGE_INTERRUPT,        /* struct process_mark */
    MESSAGE_FORGET,
    MESSAGE_DIAL_UNIX, /* text */
    MESSAGE_DIAL_TCP,  /* port */
    MESSAGE_LISTEN,    /* port */

    MESSAGE_STARTED, /* From pid 1 or a template's fork: pid, [terminal] */
    MESSAGE_EXITED,  /* wait status, user_us, system_us, peak bytes */
    MESSAGE_OBEYED,  /* A signal or a kill has been sent. */
    MESSAGE_SOCKET,  /* [socket] */

    MESSAGE_JOIN, /* To a template: the four values of struct confinement, enum join_fd. */

    MESSAGE_LOOK,         /* To a warden: the jail is in use. */
    MESSAGE_FREEZE,       /* frozen */
    MESSAGE_MEMORY_LIMIT, /* MiB */

    MESSAGE_DISK_USE,    /* From a warden: bytes */
    MESSAGE_MEMORY_PEAK, /* bytes */
    MESSAGE_DISK_KILL,
    MESSAGE_MEMORY_KILL,
    MESSAGE_ENDED, /* wait status, whether the disk limit caused it */
};

enum build_fd { BUILD_PLAN, BUILD_CONTROL, BUILD_WARDEN, BUILD_OUTPUT /* Templates only. */ };
enum join_fd { JOIN_STATUS = 4 /* After the process's own four. */, JOIN_PIDFD, JOIN_FIRST_CGROUP };

struct message {
    uint32_t version; /* First in every version. message_send fills it in. */
    uint32_t type;
    uint32_t id; /* The process or request it is about. */
    int64_t values[4];
    char text[600];
};

struct message_fds {
    int items[MESSAGE_MAX_FDS];
    size_t count;
};

/* `fds` may be NULL. Returns -1 with errno set. */
int message_send(int socket, const struct message *message, const struct message_fds *fds);
/* Returns 1, 0 when the peer has gone, or -1 with errno set. The caller owns `fds`, which are close-on-exec.
 * A message of another version reads as MESSAGE_FAILED, with the code "version_mismatch" and no descriptors. */
int message_receive(int socket, struct message *message, struct message_fds *fds);

/* -1 if there is none at `index`. */
int message_fds_take(struct message_fds *self, size_t index);
void message_fds_close(struct message_fds *self);
#define auto_message_fds __attribute__((cleanup(message_fds_close)))

/* Sends `err` as MESSAGE_FAILED; message_failure reads it back and returns -1. */
void message_send_failure(int socket, uint32_t id, const struct error *err);
int message_failure(const struct message *message, struct error *err);

/* The codes of the steps of a launch that a host may refuse. client/remedy.h turns them into advice. */
#define STEP_NAMESPACE "step_namespace"
#define STEP_MOUNT "step_mount"
#define STEP_MOUNT_PROC "step_mount_proc"
#define STEP_SECCOMP "step_seccomp"

/* As error_errno, with `step` as the code. */
PRINTF_LIKE(3, 4) int step_failed(struct error *err, const char *step, const char *format, ...);
