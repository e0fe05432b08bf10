/* listener.h: the listening socket. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/socket.h>

/* Blocks while it resolves `address`. Returns a non-blocking socket and a new "http://HOST:PORT" in `*url`, or -1. */
MUST_USE int listener_open(const char *address, char **url, bool *on_loopback, struct error *err);
bool address_is_loopback(const struct sockaddr *address);
