/* network.h: what the body of E2B's create asks of the network, as arguments of create_sandbox. Pure. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Adds to `args`. What cannot be honoured is ERR_UNSUPPORTED. The operation checks the entries themselves. */
MUST_USE int network_args_from(const json_t *body, json_t *args, struct error *err);
