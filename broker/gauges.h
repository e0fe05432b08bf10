/* gauges.h: the figures that /metrics reads from the parts of a broker. */
#pragma once

#include "broker/metrics/metrics.h"

extern const struct gauge broker_gauges[];
