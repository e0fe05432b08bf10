/* collector_bundle.h: Jupyter's MIME bundles, and the results that replies show them as. Each function returns a new
 * object that shares values with its argument, which may be anything. */
#pragma once

#include <jansson.h>

/* Known types get their field, such as `png`; the rest go in `extra`. */
json_t *result_from_bundle(json_t *bundle);
/* The way back, as bundle_for_notebook leaves it. */
json_t *bundle_from_result(json_t *result);
/* Leaves out what nbformat would refuse: only JSON types may hold more than text. */
json_t *bundle_for_notebook(json_t *bundle);
