/* broker.h: the parts of one running broker. broker/assembly.h builds them and takes them apart. */
#pragma once

#include "base/events.h"

#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

struct error;

/* Gets either `reply` (borrowed), which is {changed, notices}, or `err`. */
typedef void broker_reloaded_fn(void *arg, json_t *reply, const struct error *err);

struct broker {
    uv_loop_t *loop;
    struct loop_share share;
    /* The whole config file, checked, with every default filled in. A reload replaces settings inside its sections,
     * so a pointer to a section lasts, and a pointer into one does not. */
    json_t *config;
    /* Only in a server. `done` runs exactly once, perhaps inside the call. */
    void (*reload)(struct broker *self, broker_reloaded_fn *done, void *arg);
    bool draining; /* No new sandboxes or jobs; running calls finish. */
    bool broken;   /* The spawner died, so the exit status must say that this was no clean stop. */
    /* Optional: the URL of its HTTP server, which the first call may start. NULL after a failure. */
    const char *(*http_url)(void *http_arg, struct error *err);
    void *http_arg;

    struct budget *budget; /* For all that is held for clients. */
    struct spawner *spawner;
    struct gateway *gateway; /* What all egress proxies share. */
    struct kernel_host *kernels;
    struct file_watcher *file_watcher;
    struct languages *languages;
    struct environments *environments;
    struct builds *builds; /* Of environments. */
    struct profiles *profiles;
    struct store *store;
    struct access *access;
    struct sessions *sessions;
    struct audit *audit;
    struct workspaces *workspaces;
    struct snapshots *snapshots;
    struct registry *registry; /* The sandboxes. */
    struct jobs *jobs;
    struct mcp_servers *mcp_servers;
    struct calls *calls;
    struct key_guard *key_guard;
    struct metrics *metrics;
    struct feed *feed;
    struct trends *trends;
    struct meter *meter; /* Only a server has one. */
};

/* How many bytes of each output stream a reply keeps. */
static inline size_t broker_stream_limit(const struct broker *self)
{
    return (size_t)json_integer_value(json_object_get(json_object_get(self->config, "kernel"), "stream_bytes"));
}
