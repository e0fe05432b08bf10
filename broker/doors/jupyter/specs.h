/* specs.h: the kernelspecs that the gateway offers: SANDBOX_ID.CONTEXT_ID for each live context, and one for a new
 * sandbox, plain or in each environment. They are how a frontend comes to see kernels that it did not start. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The name that ordinary notebooks ask for. */
#define NEW_SANDBOX_SPEC "python3"

/* A new {default, kernelspecs}, from what list_attachable and list_environments gave. */
json_t *specs_describe(const json_t *contexts, const json_t *environments, bool offers_new_sandbox);
