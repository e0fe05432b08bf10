/* listening.h: the TCP ports that programs in a jail listen on, from its own /proc. `root_fd` is jail_root_fd. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* How many TCP sockets it has, of any kind. It only reads counters, so the loop may call it. 0 if it cannot tell. */
unsigned listening_socket_count(int root_fd);
/* Fills `ports` with at most `room` of them, each once, and returns how many. Linux walks a table of the whole
 * machine's connections for this: call it on the thread pool. */
size_t listening_ports(int root_fd, uint16_t *ports, size_t room);
