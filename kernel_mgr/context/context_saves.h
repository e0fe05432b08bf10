/* context_saves.h: a context's variables and history, saved and brought back. The rules of context.h hold here.
 *
 * With a store, a context saves itself about a second after it falls quiet, and loads a current save by itself when
 * its kernel has died. A save is current while no cell has finished since. An older one is never loaded unasked: it is
 * kept for context_restore, and a notice says so. */
#pragma once

#include "kernel_mgr/context/context.h"
#include "kernel_mgr/context/saves.h"

/* Once, before the context's first cell; its kernel may already run. A fork needs a call of its own. */
void context_keep_saves(struct context *self, const struct save_config *config);

/* Saves now, in its turn, and holds the queue until that is done. It starts no kernel. `done` gets {record, lost},
 * after the store's `saved`; each of `lost` is {context_id, name, type, reason}. A failure leaves the last save as it
 * was. */
void context_save(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg);

/* For a context that has run nothing, after context_keep_saves. `done` (may be NULL) gets {} once the history is back,
 * or an error for a damaged or newer record, which the next run is told of too. Cells may be submitted at once. The
 * variables are loaded as soon as there is a kernel; this starts none. */
void context_resume(struct context *self, const struct resumption *from, context_done_fn *done, void *arg);

/* Replaces the kernel by one with the save that was kept after a crash. `done` gets {generation, execution_count, lost,
 * notices}, or 404 no_save. */
void context_restore(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg);

/* Whether the last record holds all that a new one would. True too for a context that has run nothing. */
bool context_is_saved(const struct context *self);
/* The execution count that the last save covers, or -1. */
int64_t context_saved_count(const struct context *self);
