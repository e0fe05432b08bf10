/* launch.h: the process that builds a jail around itself and becomes its pid 1, or a template. */
#pragma once

#include "sandbox/spawner/sources.h"

#include <sys/types.h>

/* Call it inside the outer user namespace. The child reports its failures on the order's control socket. It writes
 * a byte to `built` once it has left the host's file system. Returns its pid, or -1. */
MUST_USE pid_t launch(const struct order *order, const struct sources *sources, int built, struct error *err);
