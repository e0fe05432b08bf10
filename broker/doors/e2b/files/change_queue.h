/* change_queue.h: turns a watch's changes into E2B's events, in order. If the watch asks for entries, each change
 * waits for a stat_file call. Loop thread only. */
#pragma once

#include "broker/doors/e2b/planes.h"

struct change_queue;

/* Steals `event`. It must not destroy the queue. */
typedef void change_fn(void *arg, json_t *event);

/* For the watch that `visit` asks for, which it may outlive. */
struct change_queue *change_queue_new(const struct visit *visit, change_fn *deliver, void *arg);
/* May deliver at once. */
void change_queue_add(struct change_queue *self, const json_t *change);
/* How many changes have been added, and how many of them delivered. */
uint64_t change_queue_added(const struct change_queue *self);
uint64_t change_queue_delivered(const struct change_queue *self);
/* Safe to repeat. */
void change_queue_destroy(struct change_queue **address);
