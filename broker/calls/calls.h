/* calls.h: all the calls in flight on one broker. */
#pragma once

#include "base/events.h"
#include "base/schema.h"

struct broker;
struct calls;
struct principal;

/* The config section "requests". */
extern const struct field request_settings[];

struct calls *calls_new(struct broker *broker);
/* Call it once calls_count is 0. */
void calls_destroy(struct calls **self);

size_t calls_count(const struct calls *self);
/* Those that run code or move a file for a client that is, or may come back, waiting. */
size_t calls_awaited(const struct calls *self);
/* From now on, calls that would run code get a 503. */
void calls_refuse_code(struct calls *self);
/* Cancels the calls of `caller`, or all of them if it is NULL, whether or not their clients have left. */
void calls_cancel_all(struct calls *self, const struct principal *caller);
