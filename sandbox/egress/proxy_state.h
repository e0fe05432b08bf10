/* proxy_state.h: what the listener, its connections and their name lookups share. For this folder only. */
#pragma once

#include "base/events.h"
#include "base/list.h"
#include "sandbox/egress/egress.h"
#include "sandbox/egress/rules.h"

struct lookup;

struct egress {
    uv_loop_t *loop;
    char *sandbox_id;
    struct rules *rules;
    int listen_fd;
    struct watch *listener;
    struct timer *listen_again;

    struct list connections;
    int64_t connection_count, max_connections;
    int64_t transferred_bytes, max_transfer_bytes; /* A maximum of 0 sets none. */
    struct list waiting_lookups, running_lookups;

    egress_refused_fn *refused;
    void *arg;
    uint64_t log_window_ms;
    int lines_in_window;
};

/* Counts a line of the log, and says whether the sandbox is still within its share. */
bool egress_may_log(struct egress *self);
/* Tells the model and the log. */
void egress_report_refusal(struct egress *self, const char *reason);

/* Takes `client_fd`. */
void egress_connection_start(struct egress *egress, int client_fd);
void egress_connections_close(struct egress *egress);

/* `status` is 0 or a libuv error. */
typedef void lookup_fn(void *arg, int status, const struct addrinfo *addresses);
/* The handle is valid until `done` has run, never inside this call, or it is cancelled. */
struct lookup *egress_lookup_start(struct egress *egress, const char *host, lookup_fn *done, void *arg);
void egress_lookup_cancel(struct lookup **self);
/* Lets the cancelled lookups that are still running outlive the proxy. */
void egress_lookups_abandon(struct egress *egress);
