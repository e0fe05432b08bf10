/* notebook_outputs.h: a run's reply as the outputs of a notebook cell. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

/* A reply keeps streams and results apart; the run's events say how they alternated. A zeroed struct is empty. */
struct output_order {
    struct buffer steps;
};

void output_order_add(struct output_order *self, const json_t *event);
void output_order_free(struct output_order *self);

/* Puts what the reply says that displays now show into the outputs in `displays`, which is {display_id: [output]}. */
void notebook_update_displays(json_t *displays, const json_t *reply);

/* A new array in nbformat 4, whose outputs with a display id join `displays`. Where the order no longer fits the reply,
 * as after a clear, streams precede results. */
json_t *notebook_outputs(const json_t *reply, const struct output_order *order, json_t *displays);
