/* toolbox.h: the tools of one run. It listens on the sandbox's own loopback for as long as the run lasts, and the code
 * finds the port in TOOLS_PORT_VARIABLE, so any language and any child process can call. Each request becomes a call of
 * the operation call_tool, which thus passes the key's policy. Loop thread only. */
#pragma once

#include "broker/calls/handler.h"

#define TOOLS_PORT_VARIABLE "CELLBLOCK_TOOLS_PORT"

struct kernel_spec;
struct toolbox;

/* None runs inside toolbox_new or toolbox_destroy. */
struct toolbox_events {
    /* Once: the code may start, or with `err` it never can. The toolbox may be destroyed from here. */
    void (*opened)(void *arg, uint16_t port, const struct error *err);
    /* The code has begun, or ceased, to wait for at least one tool. */
    void (*waiting)(void *arg, bool is_waiting);
    /* One call, and its `result` or `error`. No other call of this run has that `id`. */
    void (*called)(void *arg, const char *id, const char *name, const json_t *arguments);
    void (*answered)(void *arg, const char *id, const json_t *result, const json_t *error);
};

/* One entry of run_code's `tools`, and the rule for the list. */
extern const struct field tool_field;
int check_tools(const json_t *tools, struct error *err);

/* Whether a call of run_code has any tools: its own, or its profile's MCP servers. */
bool toolbox_is_wanted(const struct call *run, const struct kernel_spec *kernel);
/* `run` must outlive it. It must open by `deadline_ms`, unless that is 0. */
struct toolbox *toolbox_new(struct call *run, uint64_t deadline_ms, const struct toolbox_events *events, void *arg,
                            struct error *err);
/* Withdraws the calls that wait. The code's lines end, so that each of them raises. */
void toolbox_destroy(struct toolbox **self);
/* The run is being cancelled: calls that wait are withdrawn, and raise only when it ends; later ones raise at once. So
 * the code meets the interrupt, and not a ToolError that it may catch. No event follows. */
void toolbox_close(struct toolbox *self);
/* The run's cell is about to start: until now, no other code of the sandbox could call. */
void toolbox_begin(struct toolbox *self);
/* The run's client reads its events again. */
void toolbox_resume(struct toolbox *self);
