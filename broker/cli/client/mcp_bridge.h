/* mcp_bridge.h: MCP on stdio for a broker elsewhere: each message goes to the server's /mcp. */
#pragma once

#include "broker/doors/mcp/screen.h"

/* `endpoint` is the whole URL, and `screen` is optional. Returns when stdin has ended or stdout is closed. */
void mcp_bridge_run(const char *endpoint, const char *key, struct mcp_screen *screen);
