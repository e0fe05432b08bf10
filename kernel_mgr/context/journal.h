/* journal.h: what a context remembers across its kernels: its history, its counts, and the news that waits for the
 * next reply that is not a frontend's. */
#pragma once

#include "kernel_mgr/output/history.h"
#include "kernel_mgr/output/outcome.h"

struct journal {
    struct history *history;
    json_t *kernel_info; /* The content of the last kernel_info_reply, or NULL. */
    int64_t generation, execution_count;

    bool state_lost;
    json_t *restored; /* {cause, lost}, or NULL. */
    struct notices notices;
    struct clip stray_output;
    unsigned frontend_cells;
};

void journal_init(struct journal *self, size_t history_bytes);
void journal_free(struct journal *self);
/* For a fork: takes over the past of `source`, but not its news. */
void journal_inherit(struct journal *self, const struct journal *source);

void journal_lose_state(struct journal *self);
/* Steals `sentence`. A repeat is dropped, and only the latest few are kept. */
void journal_add_notice(struct journal *self, enum notice_code code, json_t *sentence);
/* Output of a cell that has already been answered, as from one of its threads. */
void journal_add_stray_message(struct journal *self, struct jmsg *message);

/* Puts the news before the outcome's own notices, sets its `state_lost` and `restored`, and forgets all three. */
void journal_tell(struct journal *self, struct run_outcome *outcome);
/* Takes back the news in an outcome that nobody will read. */
void journal_retell(struct journal *self, const struct run_outcome *unread);
