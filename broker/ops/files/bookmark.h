/* bookmark.h: what a sandbox's last listing had read of its large folders, kept for the page that follows. */
#pragma once

#include "broker/sandboxes/sandbox.h"
#include "sandbox/files/walk.h"

/* Empty if there is none. */
struct walk_memory bookmark_take(struct sandbox *sandbox);
/* Takes `memory` over, in place of any other, and frees it after a while. */
void bookmark_keep(struct sandbox *sandbox, struct walk_memory memory);
