/* mcp_bridge.h: MCP on stdio for a broker elsewhere: each message goes to the server's /mcp. */
#pragma once

/* `endpoint` is the whole URL. Returns when stdin has ended or stdout is closed. */
void mcp_bridge_run(const char *endpoint, const char *key);
