/* server_tools.h: calls that an MCP server of the sandbox's profile answers. Each takes `server` and `tool_timeout_s`
 * from the call's arguments, and ends the call. Loop thread only. */
#pragma once

#include "broker/calls/handler.h"

/* Answers {result: {tools: [{name, description, input_schema}]}}. */
void server_tools_list(struct call *call);
/* Answers {result} or {error}. The result is the structured content; or else the text, if that is all there is; or
 * else the list of content blocks. */
void server_tools_call(struct call *call, const char *tool);
