/* processes.h: the programs that start_process runs. Unlike a command, one outlives its caller, takes input while it
 * runs, and can be followed by several readers, who get its output as raw bytes. Loop thread only. */
#pragma once

#include "broker/calls/handler.h"
#include "broker/sandboxes/command.h"
#include "broker/sandboxes/sandbox.h"

struct running_process;

/* Starts what the call's arguments describe. The call follows it, and ends when it exits. */
void processes_start(struct call *call);
/* NULL, with `err` filled, if no such process runs. Valid for this turn of the loop. */
struct running_process *processes_find(const struct sandbox *sandbox, int64_t pid, struct error *err);
/* A new array of {pid, tag, argv, env, cwd, terminal}, oldest first. */
json_t *processes_describe(const struct sandbox *sandbox);

struct command *running_process_command(struct running_process *self);
/* The call gets the output from now on, and ends when the process exits or the caller leaves. */
void running_process_follow(struct running_process *self, struct call *call);
/* The call gets no output, and ends with no body when the process has exited. */
void running_process_await(struct running_process *self, struct call *call);
