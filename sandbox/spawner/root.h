/* root.h: a sandbox's file system. */
#pragma once

#include "sandbox/spawner/sources.h"

/* Builds it in the caller's new mount namespace and makes it the root, with nothing of the host's left attached.
 * Returns a descriptor of /proc/sys that is still writable, or -1. */
MUST_USE int root_enter(const struct order *order, const struct sources *sources, struct error *err);
