/* peer.h: one MCP server, as its client sees it. It starts on the first request, and again on the first after it has
 * died. A request that may have reached it is never sent twice. Loop thread only. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

struct mcp_request;
struct mcp_peer;

/* References `settings`, one checked entry of `mcp_servers`. */
struct mcp_peer *mcp_peer_new(uv_loop_t *loop, const char *name, json_t *settings);
/* Kills it. Its requests must have ended. */
void mcp_peer_destroy(struct mcp_peer **self);
const json_t *mcp_peer_settings(const struct mcp_peer *self);
bool mcp_peer_is_idle(const struct mcp_peer *self);

/* Gets either `result` (borrowed) or `err`. The request is void by then. */
typedef void mcp_answer_fn(void *arg, json_t *result, const struct error *err);

/* Steals `params`. `method` is a literal. `done` runs once, unless cancelled, and never inside this call. After a
 * timeout the server is asked whether it lives, and is replaced if it gives no answer to that either. */
struct mcp_request *mcp_peer_ask(struct mcp_peer *self, const char *method, json_t *params, uint64_t timeout_ms,
                                 mcp_answer_fn *done, void *arg);
/* The server is likewise asked whether it lives. Clears the pointer; safe on NULL. */
void mcp_request_cancel(struct mcp_request **request);
