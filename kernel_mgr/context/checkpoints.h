/* checkpoints.h: the parked copies of its kernel that a context keeps. copies.h makes them and goes back to them. */
#pragma once

#include "base/list.h"
#include "kernel_mgr/context/journal.h"
#include "kernel_mgr/kernel/kernel_process.h"

struct checkpoint {
    struct list link;
    struct journal *journal;
    char id[24];
    struct kernel_process *process;
    int64_t execution_count, created_us;
    uint64_t history_place;
    struct notices notices; /* What the copy lacks, which is news again at each rollback. */
};

struct checkpoints {
    struct list all; /* Oldest first. */
    unsigned made;
    const char *context_id;
    struct journal *journal; /* Hears of each new one, and of one that is killed. */
};

/* Takes `process`. */
struct checkpoint *checkpoints_add(struct checkpoints *self, struct kernel_process *process,
                                   const struct notices *notices);
/* A NULL id means the latest. Fails with 404. */
struct checkpoint *checkpoints_find(const struct checkpoints *self, const char *id, struct error *err);
void checkpoints_clear(struct checkpoints *self);

/* A new {checkpoint_id, execution_count, created_at}. */
json_t *checkpoint_describe(const struct checkpoint *self);
/* Removes it and kills its process. */
void checkpoint_free(struct checkpoint *self);
