/* key_guard.h: stops the work of a key that has used up its CPU budget, has expired, or has left the config file.
 * Admission refuses its new calls; this is for what already runs, in calls or behind them. Loop thread only. */
#pragma once

struct broker;
struct key_guard;
struct principal;
struct sandbox;

/* `cancel_code` must cancel the calls of `owner` that run code. */
struct key_guard *key_guard_new(struct broker *broker, void (*cancel_code)(struct broker *, const struct principal *));
void key_guard_destroy(struct key_guard **self);

/* Code is about to run in `sandbox`. Until it sleeps or ends, its owner's standing is looked at every second. */
void key_guard_follow(struct key_guard *self, struct sandbox *sandbox);
/* Charges what the sandboxes of `owner` have used since they were last charged. */
void key_guard_settle(struct key_guard *self, const struct principal *owner);
