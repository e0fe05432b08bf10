/* bridge.h: stands in for a kernel on this machine. It binds the sockets of a Jupyter connection file and relays them
 * through the gateway, so that ZeroMQ frontends meet the context's queue and the key's policy like any other. */
#pragma once

#include "broker/cli/attach/gateway_link.h"

/* Blocks until the frontend asks for a shutdown or exits (0), or the link ends (-1). SIGINT interrupts the cell. */
MUST_USE int bridge_run(struct gateway_link *link, const char *connection_path, struct error *err);
