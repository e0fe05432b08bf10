/* events.h: timers, descriptor watches and pool work that can be dropped at any moment, even from their own
 * callback. They hide libuv's rule that a handle's memory outlives uv_close. Loop thread only. */
#pragma once

#include <stdint.h>
#include <uv.h>

struct timer;
struct watch;

struct loop_share {
    uint64_t wanted_us; /* Set it to clock_monotonic_us whenever work arrives that should not wait behind a flood. */
    unsigned resting_count;
};

typedef void event_fn(void *arg);
/* `events` holds UV_READABLE, UV_WRITABLE or UV_DISCONNECT. A descriptor error reports every event asked for. */
typedef void watch_fn(void *arg, int events);

struct timer *timer_new(uv_loop_t *loop, event_fn *fire, void *arg);
/* Fires once, `delay_ms` from now; replaces an earlier start. Zero means the next turn of the loop. */
void timer_start(struct timer *self, uint64_t delay_ms);
void timer_stop(struct timer *self);
void timer_destroy(struct timer **self);

/* Borrows `fd` and makes it non-blocking. Destroy the watch before closing it. One watch per descriptor. */
struct watch *watch_new(uv_loop_t *loop, int fd, watch_fn *ready, void *arg);
/* For a descriptor that can flood the loop. While others want the loop, all such watches together get a tenth of its
 * time, beyond a first burst each. It needs the loop's `data` to point to a loop_share, and is a plain watch otherwise.
 */
struct watch *watch_new_yielding(uv_loop_t *loop, int fd, watch_fn *ready, void *arg);
/* Level-triggered. Zero pauses it. */
void watch_set(struct watch *self, int events);
void watch_destroy(struct watch **self);

/* Runs `work` on the thread pool, then `done` (may be NULL) on the loop, exactly once. `arg` must live until then. */
void pool_run(uv_loop_t *loop, event_fn *work, event_fn *done, void *arg);
