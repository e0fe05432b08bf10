/* undo.h: copies of the workspace that go with a cell or a checkpoint. Each is taken or put back between two turns of
 * its context, so that it catches nothing of the cells that wait. A copy ends with its context at the latest.
 * Loop thread only. */
#pragma once

#include "broker/sandboxes/sandbox.h"
#include "broker/snapshots/snapshots.h"

struct undo_step;

/* `name` is a run's id or a checkpoint's. */
struct undo_copy {
    struct sandbox *sandbox;
    const char *context_id, *name;
};

/* Takes the copy when the context's turn comes. The pointer is valid until `done`, which may never run: cancel it once
 * the turn after it has ended. */
struct undo_step *undo_copy_in_turn(struct undo_copy copy, snapshots_fn *done, void *arg);
/* `done` will not run. Clears the pointer; safe on NULL. */
void undo_step_cancel(struct undo_step **self);

/* Call these from the `done` of a turn. Their own `done` runs exactly once, and inside the call if the context is gone.
 * Putting back a copy that was never taken is 404 no_save. */
void undo_copy_now(struct undo_copy copy, snapshots_fn *done, void *arg);
void undo_put_back_now(struct undo_copy copy, snapshots_fn *done, void *arg);

void undo_drop(struct undo_copy copy);
