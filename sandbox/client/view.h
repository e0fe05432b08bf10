/* view.h: a read-only view of a host folder, for files whose descriptors go into a jail.
 *
 * Under an ordinary user, a jail's processes own the broker's files. Given a plain descriptor they could change its
 * mode and open it again for writing; through a read-only mount they cannot. */
#pragma once

#include "base/error.h"

/* A descriptor of the absolute path `folder`, to open files below. It blocks, and is safe on any thread. */
MUST_USE int view_open(const char *folder, struct error *err);
