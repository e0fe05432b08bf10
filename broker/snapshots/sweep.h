/* sweep.h: clearing up after crashes, and counting what each key keeps. Data that falls out of use in the ordinary way
 * is freed at once, and needs no sweep. These block, and are safe beside saves in any process. */
#pragma once

#include "broker/snapshots/storage.h"

#include <stdatomic.h>

/* Gives up soon after `*stop` turns true. */
void sweep_storage(struct storage *storage, const atomic_bool *stop);
/* Removes all that the key has saved. */
MUST_USE int sweep_away_key(struct storage *storage, const char *key_id, struct error *err);
