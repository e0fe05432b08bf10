/* later.h: work put off until the callbacks now on the stack have returned. */
#pragma once

#include "base/events.h"

/* Runs `work` once, at the end of this turn of the loop or of the next. It cannot be cancelled. */
void call_later(uv_loop_t *loop, event_fn *work, void *arg);
/* For an object that may be destroyed from its own callback: its code can still read a `closed` flag afterwards. */
void free_later(uv_loop_t *loop, void *pointer);
