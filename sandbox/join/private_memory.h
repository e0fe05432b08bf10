/* private_memory.h: a shared, writable mapping in a template would be a channel between all its forks. */
#pragma once

#include "base/error.h"

/* Replaces each such mapping of the caller with a private copy. */
MUST_USE int make_memory_private(struct error *err);
