/* root.h: a jail's file system. */
#pragma once

#include "sandbox/spawner/sources.h"

/* /proc and /proc/sys, from beneath the mounts that make them read-only. */
struct writable_proc {
    int top, settings;
};

/* Builds it in the caller's new mount namespace and makes it the root, with nothing of the host's left attached.
 * The descriptors in `proc` are close-on-exec. */
MUST_USE int root_enter(const struct order *order, const struct sources *sources, struct writable_proc *proc,
                        struct error *err);
