/* connection.h: one frontend's WebSocket to a context. One that names a `session_id` outlasts its socket: its cells
 * go on, and the next socket with that id gets what it missed. Any other detaches when its socket closes: the cell in
 * hand runs to its end, and its state lives until then. Loop thread only. */
#pragma once

#include "broker/doors/jupyter/attachments.h"

/* Takes over the request, unless it fails. */
MUST_USE int connection_open(struct attachment *attachment, struct http_request *request, struct error *err);

/* An interrupt from a frontend whose cells are still queued is meant for those, not for someone else's running cell.
 * Aborts them, and returns whether there were any. */
bool connections_withdraw_cells(struct attachment *attachment);
/* For a restart: the frontend has forgotten the requests that still wait, so they must not run. */
void connections_drop_requests(struct attachment *attachment);
