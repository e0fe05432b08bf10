/* process_private.h: how a template gives birth to a process. */
#pragma once

#include "sandbox/client/jail_private.h"
#include "sandbox/client/process.h"

/* The processes that wait for one template. Initialise `waiting`. */
struct nursery {
    struct channel *template; /* Requests go here. */
    struct list waiting;
};

struct process *process_from_template(struct nursery *nursery, struct jail *jail, const int fds[PROCESS_MAX_FDS],
                                      const struct process_events *events, void *arg, struct error *err);
/* The template is gone: those that still wait fail, on a later turn of the loop. */
void nursery_close(struct nursery *self);
