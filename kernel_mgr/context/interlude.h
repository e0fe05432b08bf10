/* interlude.h: a turn in which nothing runs, so that its owner can work on the sandbox between two cells. The rules of
 * context.h hold. */
#pragma once

#include "kernel_mgr/context/context.h"

struct interlude;

/* Waits its turn. `began` never runs if the context is destroyed first. */
struct interlude *context_interlude(struct context *self, event_fn *began, void *arg);
/* From the `done` of a turn: no cell comes between that turn and this one. */
struct interlude *context_interlude_now(struct context *self);
/* Lets the queue go on. Call it exactly once, whether or not it began, and even after context_destroy. Safe on NULL. */
void interlude_end(struct interlude **self);
