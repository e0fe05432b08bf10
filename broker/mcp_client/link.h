/* link.h: a way to one MCP server. What it hears, and its own end, go to the inbox, which must outlive it. Failures
 * reach code in a sandbox, so they never quote the command, the address or the server's own log. Loop thread only. */
#pragma once

#include "broker/mcp_client/inbox.h"

/* The code of a request's end, if the server turned it away because it no longer knows this link. */
#define MCP_SESSION_ENDED "gone"

struct mcp_link {
    void (*send)(struct mcp_link *self, const json_t *message);
    /* Optional. Nobody waits for this request's answer any more. */
    void (*forget)(struct mcp_link *self, json_int_t id);
    void (*destroy)(struct mcp_link *self);
    char protocol_version[16]; /* Set by the owner, once it is agreed. */
};

/* `settings` is one checked entry of `mcp_servers`, and must outlive the link. `name` is for the log. */
struct mcp_link *mcp_stdio_link_new(uv_loop_t *loop, const char *name, const json_t *settings, struct mcp_inbox *inbox);
struct mcp_link *mcp_http_link_new(uv_loop_t *loop, const json_t *settings, struct mcp_inbox *inbox);
