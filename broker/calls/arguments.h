/* arguments.h: what a call's arguments must pass before anything is decided about it. */
#pragma once

#include "broker/calls/handler.h"

/* Checks the audience, the row's fields and the size of the code, and fills in defaults. `agent_id` belongs to every
 * operation: `*agent_id` gets a new copy, if there is one, even when a later check fails. */
MUST_USE int arguments_check(struct call *call, char **agent_id, struct error *err);
