/* routes.h: an operation's route, written into a path. Pure. */
#pragma once

#include "base/buffer.h"
#include "broker/calls/operation.h"

/* Appends the path for `args`, removing the parameters from it. An absent one takes its field's default. */
MUST_USE int route_fill(const struct operation *operation, json_t *args, struct buffer *out, struct error *err);
bool route_has_parameter(const char *route, const char *name);
/* Whether the arguments that are not in the route travel in a JSON body, and not in the query. */
bool route_takes_json(const struct operation *operation);
