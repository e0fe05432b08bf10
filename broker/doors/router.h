/* router.h: from a request to its door and its route. Loop thread only. */
#pragma once

#include "broker/doors/visit.h"

struct router;

/* Opens the doors. The list ends with NULL, and one of them has the prefix "". */
struct router *router_new(struct broker *broker, const struct door *const *doors);
void router_destroy(struct router **self);

/* As the `handle` of struct http_handler. A request from a web page of a foreign Origin reaches no door that
 * has not claimed it. */
void router_handle(struct router *self, struct http_request *request, const struct error *fault);
