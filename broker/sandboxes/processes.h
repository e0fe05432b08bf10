/* processes.h: a sandbox's started programs. Unlike a command, one outlives its caller, takes input while it runs,
 * and can be followed by several readers, who get its output as raw bytes. It holds its sandbox until it exits.
 * Loop thread only. */
#pragma once

#include "broker/sandboxes/command.h"
#include "broker/sandboxes/sandbox.h"

struct process_follower;

/* None runs inside a function of this header. */
struct follower_events {
    void (*started)(struct process_follower *self, int pid); /* Only for those who followed before it had a pid. */
    /* Optional. `stream` is "stdout", "stderr" or "terminal". */
    void (*output)(struct process_follower *self, const char *stream, const char *data, size_t size);
    /* Once, already unlinked: with command_reply and `pid` (borrowed), or with `err` if it never started. */
    void (*ended)(struct process_follower *self, json_t *reply, const struct error *err);
};

/* Embed it. To stop, unpause it and list_remove(&follower->link). */
struct process_follower {
    struct list link;
    const struct follower_events *events;
    struct sandbox_process *process;
    bool paused;
};

/* Read-only outside processes.c. */
struct sandbox_process {
    struct command *command;
    int pid;       /* 0 until it has started. */
    json_t *given; /* {tag, argv, env, cwd, terminal}, for listing. */

    struct sandbox *sandbox;
    struct sandbox_observer observer;
    struct list link, followers;
};

/* `args` are those of start_process. */
struct sandbox_process *processes_start(struct sandbox *sandbox, const json_t *args, struct error *err);
/* NULL, with `err` filled, if no such process runs. Valid for this turn of the loop. */
struct sandbox_process *processes_find(const struct sandbox *sandbox, int64_t pid, struct error *err);
/* A new array of {pid, tag, argv, env, cwd, terminal}, oldest first. */
json_t *processes_describe(const struct sandbox *sandbox);

void follower_begin(struct process_follower *self, struct sandbox_process *process,
                    const struct follower_events *events);
/* Output is not read while any follower is paused. */
void follower_set_paused(struct process_follower *self, bool paused);
