/* meter.h: measures the CPU and memory of every awake sandbox, for the trends and the feed's `usage` events. A round
 * is spread over turns of the loop, and none is made while no sandbox is awake. Loop thread only. */
#pragma once

#include <stddef.h>

struct broker;
struct meter;

struct meter *meter_new(struct broker *broker);
void meter_destroy(struct meter **self);
/* Of all awake sandboxes, at the last round. Safe on NULL. */
size_t meter_memory_bytes(const struct meter *self);
/* Begins a round soon, for a new reader of the feed. Safe on NULL. */
void meter_hurry(struct meter *self);
