/* door.h: MCP over Streamable HTTP, at /mcp. */
#pragma once

struct broker;
struct http_server;
struct mcp_door;

struct mcp_door *mcp_door_new(struct broker *broker, struct http_server *server);
void mcp_door_destroy(struct mcp_door **self);
