/* connection.h: one frontend's WebSocket to a context. Closing it only detaches: a cell that it sent runs to its end,
 * and its state lives until then. Loop thread only. */
#pragma once

#include "broker/doors/jupyter/attachments.h"

/* Refuses a request that connection_open could not take. */
MUST_USE int connection_check(const struct attachment *attachment, const struct http_request *request,
                              struct error *err);
/* Takes over the request. */
void connection_open(struct attachment *attachment, struct http_request *request);

/* An interrupt from a frontend whose cells are still queued is meant for those, not for someone else's running cell.
 * Aborts them, and returns whether there were any. */
bool connections_withdraw_cells(struct attachment *attachment);
/* For a restart: the frontend has forgotten the requests that still wait, so they must not run. */
void connections_drop_requests(struct attachment *attachment);
