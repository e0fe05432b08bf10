/* frontend.h: a cell that an attached Jupyter frontend wants to run. It rides on a `run_code` call, so that it meets
 * the same policy, queue and audit as any other run. */
#pragma once

#include "jmsg/message.h"

struct frontend_cell {
    struct jmsg *request;
};

/* The frontend's own execute_request, to submit in place of one built from the call's code. Take a reference to keep
 * it. Its output and its reply reach the frontend through the context's observers. */
static inline struct jmsg *frontend_cell_message(const struct frontend_cell *cell)
{
    return cell->request;
}
