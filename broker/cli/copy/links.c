#include "broker/cli/copy/links.h"

#include <string.h>

bool link_stays_inside(const char *target, int depth)
{
    if (*target == '/')
        return false;
    bool has_descended = false;
    for (const char *name = target; *name; name += strspn(name, "/")) {
        size_t size = strcspn(name, "/");
        bool is_dots = size <= 2 && strspn(name, ".") >= size;
        /* After a name, which may be a link itself, ".." could lead anywhere. */
        if (is_dots && size == 2 && (has_descended || --depth < 1))
            return false;
        has_descended |= !is_dots;
        name += size;
    }
    return true;
}
