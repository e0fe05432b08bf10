/* replay.h: which cells of a history made the variables that its context has now, and what it takes to run them again.
 * Each finished cell follows another, so rollbacks make a tree. A place in it is a cell's number, or REPLAY_START. */
#pragma once

#include "base/list.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define REPLAY_START 0

struct replay {
    struct list steps;
    uint64_t place; /* Set it when the variables go back to what they were at an earlier one. */
    size_t stdin_bytes;
};

/* How a cell ran. */
struct replay_step {
    const char *stdin_text; /* May be NULL. */
    size_t stdin_size;
    double stopped_after_s; /* 0 unless a timeout or an interrupt ended it. */
    bool failed;
    bool had_more; /* Its call had something that is not kept, such as `env`, which may hold secrets. */
    bool code_is_cut;
};

void replay_init(struct replay *self);
/* `self` must be empty. */
void replay_copy(struct replay *self, const struct replay *source);
void replay_free(struct replay *self);

/* Cell `number` has finished, and becomes the place. Numbers rise. */
void replay_add(struct replay *self, uint64_t number, const struct replay_step *step);
void replay_forget_through(struct replay *self, uint64_t number);

/* Tags nbformat `cells`, which are numbered from `first_number`. Returns false if cells that matter are gone or cut. */
bool replay_tag(const struct replay *self, json_t *cells, uint64_t first_number);

json_t *replay_store(const struct replay *self);
/* `self` must be empty. `stored` may be hostile. */
bool replay_load(struct replay *self, json_t *stored);
