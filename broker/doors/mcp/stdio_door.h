/* stdio_door.h: MCP on stdin and stdout, one message a line, for the local admin. */
#pragma once

#include "base/events.h"
#include "broker/doors/mcp/screen.h"
#include "broker/doors/mcp/tools.h"

/* After the end of a piped input, how long calls that are still running may take to answer. */
#define MCP_LAST_ANSWERS_MS 3000

struct broker;
struct stdio_door;

/* Calls `ended` once the client has gone; destroy the door after that callback has returned. With a `screen`, which is
 * optional, each message stops the loop and waits for stdio_door_screen. */
struct stdio_door *stdio_door_new(struct broker *broker, const struct mcp_options *options, struct mcp_screen *screen,
                                  event_fn *ended, void *arg);
/* Call outside uv_run. */
void stdio_door_screen(struct stdio_door *self);
void stdio_door_destroy(struct stdio_door **self);
