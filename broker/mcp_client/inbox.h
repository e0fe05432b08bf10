/* inbox.h: what a link has heard from an MCP server, parsed on the thread pool and delivered in order, never inside a
 * call of this header. Loop thread only. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <uv.h>

#define MCP_MESSAGE_BYTES ((size_t)32 << 20)
/* In place of a request's id. */
#define MCP_WHOLE_LINK (-1)

struct mcp_inbox;

/* The inbox may be destroyed from either. */
struct mcp_inbox_events {
    void (*message)(void *arg, json_t *message);
    /* No answer, or no further one, will come to that request. */
    void (*ended)(void *arg, json_int_t id, const struct error *why);
};

struct mcp_inbox *mcp_inbox_new(uv_loop_t *loop, const struct mcp_inbox_events *events, void *arg);
void mcp_inbox_destroy(struct mcp_inbox **self);

/* Copies `text`. What is not JSON is passed over, as servers print banners. NULL stands for a message past the limit,
 * which ends the link, since nobody can tell whose answer it was. */
void mcp_inbox_add(struct mcp_inbox *self, const char *text, size_t size);
void mcp_inbox_end(struct mcp_inbox *self, json_int_t id, const struct error *why);
