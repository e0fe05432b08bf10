/* screen.h: a look at each message on stdio, for a command that has something to do around tool calls. Both functions
 * may block and make calls, since they never run inside the event loop. */
#pragma once

#include <jansson.h>

/* Embed it. Each gets a message or a batch, borrowed. */
struct mcp_screen {
    void (*before_request)(struct mcp_screen *self, json_t *payload);
    /* It may change the response. */
    void (*before_response)(struct mcp_screen *self, json_t *payload);
};
