/* copies.h: forks, checkpoints and rollbacks. Each waits its turn, and fails with 409 context_busy if it has not begun
 * by `deadline_ms`. They need our own Python kernel, and otherwise fail with 409. The rules of context.h hold. */
#pragma once

#include "kernel_mgr/context/context.h"

/* Returns a new context at once, with the same spec, environment and folder. Its cells wait until it holds a copy of
 * this one's variables; `done` then gets {notices}. On failure the copy is useless: destroy it. If it is destroyed
 * before its turn, nothing is forked. */
struct context *context_fork(struct context *self, const char *copy_id, uint64_t deadline_ms, context_done_fn *done,
                             void *arg);
/* `done` gets {checkpoint_id, execution_count, created_at, notices}. This turn and the next can be given to
 * turn_withdraw. */
struct turn *context_checkpoint(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg);
/* A NULL id means the latest. `done` gets {checkpoint_id, generation, execution_count, notices}, or 404. */
struct turn *context_rollback(struct context *self, const char *checkpoint_id, uint64_t deadline_ms,
                              context_done_fn *done, void *arg);
/* A new array of {checkpoint_id, execution_count, created_at}, oldest first. */
json_t *context_list_checkpoints(struct context *self);
MUST_USE int context_delete_checkpoint(struct context *self, const char *checkpoint_id, struct error *err);
/* Counts those still being made too. */
size_t context_checkpoint_count(struct context *self);
