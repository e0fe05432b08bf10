/* process_private.h: how a template gives birth to a process. */
#pragma once

#include "sandbox/process.h"
#include "sandbox/sandbox_private.h"

/* The processes that wait for one template. Initialise `waiting`. */
struct nursery {
    struct channel *template; /* Requests go here. */
    struct list waiting;
};

struct process *process_from_template(struct nursery *nursery, struct sandbox *sandbox, const int fds[PROCESS_MAX_FDS],
                                      const struct process_events *events, void *arg, struct error *err);
/* The template is gone: those that still wait fail, on a later turn of the loop. */
void nursery_close(struct nursery *self);
