/* links.h: whether a symbolic link still means the same in a copy of its folder. Pure. */
#pragma once

#include <stdbool.h>

/* `depth` is 1 for a link in the copied folder itself. */
bool link_stays_inside(const char *target, int depth);
