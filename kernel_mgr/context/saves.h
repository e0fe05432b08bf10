/* saves.h: which saves a context has, when it makes the next, and what comes back when its kernel is gone.
 * context_saves.h has the rules, and the manual for the functions that share its names. */
#pragma once

#include "kernel_mgr/context/journal.h"
#include "kernel_mgr/context/save_store.h"
#include "kernel_mgr/context/turn_queue.h"

struct saves;

/* Shared by the contexts of one sandbox, so that together they spend at most a tenth of its time on automatic saves.
 * Start it zeroed. */
struct save_pace {
    uint64_t not_before_ms;
    bool is_saving;
};

struct save_config {
    const struct save_store *store; /* This, `arg` and `pace` must last until context_destroy. */
    void *arg;
    struct save_pace *pace; /* NULL means no automatic saves. */
};

struct resumption {
    const json_t *record; /* As `saved` gave it, or NULL. It is checked, so it may be an imported one. */
    const char *cause;    /* A literal, for a run's `restored`: "sleep", "restart", "crash" or "snapshot". */
    bool outdated;        /* The store's `outdated` ran after this record's `saved`. */
};

/* Nothing is saved before saves_keep. */
struct saves *saves_new(struct turn_queue *queue, struct journal *journal);
/* When the queue is closed. The store is not used again, but to close its sessions. */
void saves_close(struct saves *self);
/* Once the queue has ended its turns. */
void saves_destroy(struct saves **self);

void saves_keep(struct saves *self, const struct save_config *config);
void saves_save(struct saves *self, uint64_t deadline_ms, context_done_fn *done, void *arg);
void saves_resume(struct saves *self, const struct resumption *from, context_done_fn *done, void *arg);
void saves_restore(struct saves *self, uint64_t deadline_ms, context_done_fn *done, void *arg);
bool saves_hold_all(const struct saves *self);
int64_t saves_count(const struct saves *self);

/* What happens in the context */

/* Code has finished, so the variables may differ. Call this before anyone has its reply. */
void saves_note_change(struct saves *self);
void saves_note_kernel_ready(struct saves *self);
/* By a rollback or a fork. */
void saves_note_kernel_replaced(struct saves *self);
/* The kernel has died with its variables. The journal is told what the next one will have. */
void saves_note_loss(struct saves *self);
/* Whether the next kernel will be given a save. */
bool saves_will_load(const struct saves *self);
/* Says in the next reply that an older save can be restored, if there is one. */
void saves_offer_kept(struct saves *self);
/* The user has asked for an empty context. */
void saves_forget(struct saves *self);
