#include "broker/calls/frontend.h"

#include "base/memory.h"

struct frontend_cell *frontend_cell_copy(const struct frontend_cell *cell)
{
    if (!cell)
        return NULL;
    struct frontend_cell *copy = xnew(struct frontend_cell);
    copy->request = jmsg_ref(cell->request);
    copy->channel = cell->channel;
    return copy;
}

void frontend_cell_destroy(struct frontend_cell **self)
{
    struct frontend_cell *cell = take_ptr(self);
    if (cell)
        jmsg_unref(&cell->request);
    free(cell);
}
