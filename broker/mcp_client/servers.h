/* servers.h: the MCP servers that a broker's profiles name. Each key gets instances of its own, so that what a server
 * remembers never passes from one key to another. Loop thread only. */
#pragma once

#include "base/schema.h"
#include "broker/mcp_client/peer.h"

struct mcp_servers;

/* One entry of a profile's `mcp_servers`. */
extern const struct field mcp_server_field;

/* Reads the `mcpServers` of a client's configuration file as a new `mcp_servers`. It leaves out what is disabled and
 * the members that only that client knows, and replaces ${NAME} and ${NAME:-default} from the environment. Blocks. */
json_t *mcp_servers_from_file(const char *path, struct error *err);

struct mcp_servers *mcp_servers_new(uv_loop_t *loop);
/* Call it once no call is left. */
void mcp_servers_destroy(struct mcp_servers **self);
/* Valid for this turn of the loop, or while it has a request. NULL with a 503 if too many are busy. */
struct mcp_peer *mcp_servers_get(struct mcp_servers *self, const char *key_id, const char *name, json_t *settings,
                                 struct error *err);
