/* kernel_internals.h: shared by kernel.c, which runs a kernel, and kernel_start.c, which brings it up. */
#pragma once

#include "kernel_mgr/kernel/host_internals.h"
#include "kernel_mgr/kernel/kernel.h"
#include "kernel_mgr/output/output_pipe.h"
#include "kernel_mgr/transport/channels.h"

enum kernel_origin { ORIGIN_TEMPLATE, ORIGIN_COLD, ORIGIN_STOCK, ORIGIN_COPY };

enum kernel_state {
    KERNEL_STARTING,
    KERNEL_READY,
    KERNEL_FORKING, /* It gives up its sockets for the fork, and binds new ones. */
    KERNEL_FAILING, /* Its process has exited or a channel has closed; the other and its last messages are awaited. */
    KERNEL_ENDING,  /* All is closed but its pipes, and `ended` is due. */
    KERNEL_DESTROYED,
};

struct kernel {
    struct kernel_config config;
    uv_loop_t *loop;
    enum kernel_origin origin;
    enum kernel_state state;
    struct kernel_address address;
    char folder[KERNEL_PREFIX_SIZE - 8]; /* Holds its sockets and connection file; empty once removed. */
    struct kernel_process *process;
    struct channels *channels;
    struct output_pipe *pipes[OUTPUT_STREAM_COUNT];
    struct timer *deadline; /* For the state that it is in. */
    struct kernel_end end;
    bool exited;
    uint64_t oom_kills, disk_kills; /* The sandbox's counts when last seen. */

    /* While it starts. */
    struct timer *retry;
    struct pending_file *pending_file;
    struct clip printed;
    bool heard_shell, heard_iopub;
};

/* In kernel.c. */
struct kernel *kernel_allocate(const struct kernel_config *config);
/* Takes those of `read_ends` (may be NULL) that it can use, and makes the other pipes. Sets `write_ends` even on
 * failure. */
MUST_USE int kernel_open_pipes(struct kernel *self, int read_ends[2], int write_ends[2], struct error *err);
MUST_USE int kernel_open_channels(struct kernel *self, struct error *err);
/* Kills and closes everything but the pipes. */
void kernel_disconnect(struct kernel *self);
void kernel_finish(struct kernel *self, enum kernel_end_kind kind, const struct error *cause);
struct kernel_end kernel_explain_exit(struct kernel *self, const struct process_exit *exit);
void kernel_on_fork_line(struct kernel *self, const char *event, const json_t *message);
void kernel_on_exit(struct kernel *self, const struct process_exit *exit);

/* In kernel_start.c. */
void kernel_start_hear(struct kernel *self, enum jmsg_channel channel, struct jmsg *message);
/* Falls back to the next way of starting, if there is one. */
void kernel_start_failed(struct kernel *self, const struct error *cause);
void kernel_start_cancel(struct kernel *self);
