/* frontend.h: a message from an attached Jupyter frontend that can run code. It rides on a call (`run_code` for a
 * cell), so that it meets the same policy, queue and audit as any other run. */
#pragma once

#include "jmsg/message.h"

struct frontend_cell {
    struct jmsg *request;
    enum jmsg_channel channel;
};

/* The frontend's own execute_request, to submit in place of one built from the call's code. Take a reference to keep
 * it. Its output and its reply reach the frontend through the context's observers. */
static inline struct jmsg *frontend_cell_message(const struct frontend_cell *cell)
{
    return cell->request;
}

/* For a call, which may outlive the connection that started it. NULL gives NULL. */
struct frontend_cell *frontend_cell_copy(const struct frontend_cell *cell);
void frontend_cell_destroy(struct frontend_cell **self);
