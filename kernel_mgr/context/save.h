/* save.h: one attempt to save a context, by whichever way its kernel has. */
#pragma once

#include "kernel_mgr/context/journal.h"
#include "kernel_mgr/context/save_store.h"
#include "kernel_mgr/context/turn_queue.h"

struct save;

/* Gets the history's blob, and the save if variables were asked for; or `err`, whose code is "cancelled" if the attempt
 * gave way to other work. Destroy the attempt then, once the blobs are held by a record. */
typedef void save_done_fn(void *arg, json_t *history, json_t *save, const struct error *err);

struct save_request {
    struct turn_queue *queue;
    const struct journal *journal;
    const struct save_store *store;
    void *store_arg;
    bool with_variables; /* Needs a kernel that is ready. */
    /* The running turn, which may be sent a request for its own `answered` to hear. NULL for an automatic save, which
     * needs an empty queue and holds up nothing. */
    struct turn *turn;
    save_done_fn *done;
    void *arg;
};

struct save *save_start(const struct save_request *request, struct error *err);
/* No callback follows. */
void save_destroy(struct save **self);
