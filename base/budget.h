/* budget.h: one bound on the memory that is held for clients, whoever holds it. Loop thread only.
 *
 * Past the limit, holdings that no client has touched for a second are released: first those with the most bytes times
 * seconds. Past twice the limit any may go but the last one touched, so that one large reply always gets out. */
#pragma once

#include "base/list.h"

#include <stdint.h>
#include <uv.h>

struct budget;

/* Embed it. */
struct holding {
    struct list link;
    struct budget *budget;
    /* Frees the memory and sets the holding to 0. It may free the holding, but no other. It never runs inside a
     * function of this header. NULL if the memory cannot be given up. */
    void (*release)(struct holding *self);
    size_t bytes;
    uint64_t touched_ms;
};

struct budget *budget_new(uv_loop_t *loop, size_t limit);
/* Once every holding is empty. */
void budget_destroy(struct budget **self);
size_t budget_used(const struct budget *self);
/* Whether so many more bytes that cannot be given up would fit. */
bool budget_can_pin(const struct budget *self, size_t bytes);

void holding_init(struct holding *self, struct budget *budget, void (*release)(struct holding *self));
/* Set it to 0 before freeing it. Leaving 0 counts as a touch. */
void holding_set(struct holding *self, size_t bytes);
/* Its client has read some of it. */
void holding_touch(struct holding *self);
