/* assembly.h: builds a broker from its options and config file, and takes it apart again. */
#pragma once

#include "base/error.h"
#include "base/events.h"
#include "broker/broker.h"

enum broker_mode {
    BROKER_SERVE,   /* Keeps its state in the state folder. Warms a template and a pool. */
    BROKER_MCP,     /* State in memory. Warms a template; the `default` sandbox never ends by itself. */
    BROKER_ONE_OFF, /* State in memory. Starts kernels cold, and nothing ahead of time. */
};

/* Each string is optional, and overrides the config file. A server borrows them for its life. */
struct broker_options {
    enum broker_mode mode;
    const char *config_path;
    const char *state_dir;
    const char *listen; /* Lands in config["listen"]. */
    const char *python;
    bool ignores_profiles; /* For building the environments that the configured ones name. */
    /* For the `default` sandbox and the `standard` profile. Lists end with NULL. */
    const char *workspace, *environment;
    const char *mcp_config;           /* A file with `mcpServers`. */
    const char *const *mounts;        /* "HOST_PATH" or "HOST_PATH:INSIDE_PATH", read-only. */
    const char *const *allowed_hosts; /* "HOST" or "HOST:PORT". */
};

/* Call before any thread exists. Returns NULL with `err` filled, having closed what it opened; ERR_INVALID means that
 * the options or the config file are at fault. After a failure, run the loop to its end as after broker_destroy. */
struct broker *broker_new(uv_loop_t *loop, const struct broker_options *options, struct error *err);

/* Refuses new sandboxes, jobs and code. Calls `drained` once, when no call is running or config["drain_s"] has passed,
 * and durable sandboxes have been saved. Every sandbox is stopped first, so that each call still gets its answer. */
void broker_drain(struct broker *self, event_fn *drained, void *arg);

/* Ends every sandbox and frees everything. Destroy the doors first, and call this outside uv_run: it runs the loop
 * until its own work has finished. Safe to repeat. */
void broker_destroy(struct broker **self);
