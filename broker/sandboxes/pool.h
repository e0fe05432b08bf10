/* pool.h: a few sandboxes of one profile, each with a started Python kernel, handed out once and never reused. */
#pragma once

#include "broker/sandboxes/sandbox.h"

struct pool;

struct pool *pool_new(struct broker *broker);
/* Unless it is of that kind already, ends its sandboxes, starts the profile's template, and fills up in the background.
 * Once it is full, each sandbox also starts a kernel for each name in the array `languages`. */
void pool_set_kind(struct pool *self, const struct profile *profile, const json_t *languages);
/* Also ends the sandboxes that are over. */
void pool_resize(struct pool *self, size_t size);
/* Call after kernel_host_destroy, with the pool empty and the loop run out. */
void pool_destroy(struct pool **self);

/* Whether the pool's sandboxes are of this kind. */
bool pool_fits(const struct pool *self, const struct profile *profile, const struct sandbox_record *record);
/* The oldest, with its reference, or NULL. It may still be starting. */
struct sandbox *pool_take(struct pool *self);
/* The same, but only one that is whole and idle, so that its jail can be moved to another sandbox. */
struct sandbox *pool_take_ready(struct pool *self);
/* How many have started all their kernels. */
size_t pool_count(const struct pool *self);
