/* snapshots.h: what the operations on snapshots share with those that make one or start from one. */
#pragma once

#include "base/schema.h"

/* A description, as saver_snapshot gives it. */
extern const struct shape snapshot_shape;
