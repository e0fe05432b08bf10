/* lanes.h: the threads that do the work on saved data. They are not libuv's, so that a gigabyte being saved never holds
 * up a call; and each kind of work has its own, so that it never holds up a wake either. Loop thread only. */
#pragma once

#include "base/events.h"

#define MAX_TRANSFERS 16

enum lane { LANE_RECORDS, LANE_SAVING, LANE_LOADING, LANE_TIDYING, LANE_TRANSFERS, LANE_COUNT };

struct lanes;

/* Threads start when they are first needed. */
struct lanes *lanes_new(uv_loop_t *loop);
/* Runs `work` on a thread, then `done` on the loop. */
void lanes_run(struct lanes *self, enum lane lane, event_fn *work, event_fn *done, void *arg);
/* Waits for all work, and runs its callbacks. From then on, lanes_run does both steps at once. */
void lanes_stop(struct lanes *self);
/* After lanes_stop. */
void lanes_free(struct lanes *self);
