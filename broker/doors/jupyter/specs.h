/* specs.h: the kernelspecs that the gateway offers: SANDBOX_ID.CONTEXT_ID for each live context, and one for a new
 * sandbox. They are how a frontend comes to see kernels that it did not start. */
#pragma once

#include "broker/sandboxes/sandbox.h"

/* The name that ordinary notebooks ask for. */
#define NEW_SANDBOX_SPEC "python3"

/* A new {default, kernelspecs}. With `only`, it holds that sandbox's contexts and nothing else.
 * It shows what list_sandboxes and list_contexts would, and counts against their rates. */
json_t *specs_list(struct broker *broker, struct principal *principal, const struct sandbox *only, struct error *err);
