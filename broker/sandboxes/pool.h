/* pool.h: a few sandboxes of one profile, each with a started Python kernel, handed out once and never reused. */
#pragma once

#include "broker/sandboxes/sandbox.h"

struct pool;

/* Starts the profile's template, then fills up in the background. */
struct pool *pool_new(struct broker *broker, const struct profile *profile);
/* Unless it has that profile already, ends its sandboxes and fills up with the other kind. */
void pool_set_profile(struct pool *self, const struct profile *profile);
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
/* How many have a started kernel. */
size_t pool_count(const struct pool *self);
