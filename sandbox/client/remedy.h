/* remedy.h: what an operator can do about a step of the launch that the host refused. */
#pragma once

#include "base/error.h"

/* Appends advice to the message, if the failure is one that host settings are known to cause. */
void remedy_append(struct error *err);
