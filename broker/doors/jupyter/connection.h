/* connection.h: one frontend's WebSocket to a context. Closing it only detaches: a cell that it sent runs to its end,
 * and the struct lives until then. Loop thread only. */
#pragma once

#include "broker/doors/jupyter/attachments.h"
#include "broker/doors/jupyter/lane.h"
#include "broker/doors/jupyter/outlet.h"

struct connection {
    struct list link; /* In the hub. */
    struct hub *hub;
    struct attachment *attachment; /* NULL once detached. */
    struct sandbox *held_sandbox;  /* A sandbox with a frontend on it is not idle. */
    struct outlet outlet;
    struct lane lanes[JMSG_CHANNEL_COUNT];
    json_t *sessions; /* The set of session ids that it has used. Replies find it by these. */
    bool parsing;     /* A large message is on the thread pool. */
};

/* Refuses a request that connection_open could not take. */
MUST_USE int connection_check(const struct attachment *attachment, const struct http_request *request,
                              struct error *err);
/* Takes over the request. */
void connection_open(struct attachment *attachment, struct http_request *request);

/* Passes on one of the kernel's messages, if it is for this frontend. */
void connection_deliver(struct connection *self, enum jmsg_channel channel, struct jmsg *message);
/* Whether `message` answers this frontend. */
bool connection_is_addressee(const struct connection *self, const struct jmsg *message);
/* An interrupt from a frontend whose cells are still queued is meant for those, not for someone else's running cell.
 * Aborts them, and returns whether there were any. */
bool connections_withdraw_cells(struct attachment *attachment);
/* For a restart: the frontend has forgotten the requests that still wait, so they must not run. */
void connections_drop_requests(struct attachment *attachment);

/* Closes the socket and forgets the attachment. */
void connection_detach(struct connection *self, const char *reason);
/* Frees it if its socket is closed and its work is done. */
void connection_settle(struct connection *self);
/* For a detached connection, at shutdown: leaves its calls, and settles it. */
void connection_abandon(struct connection *self);
