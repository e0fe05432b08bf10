/* warden.h: the process that stands outside one jail or template for its whole life. It prepares it, watches it,
 * kills it when the broker hangs up, and clears up. Its exit tells the broker that nothing is left. */
#pragma once

#include "sandbox/spawner/site.h"

_Noreturn void warden_run(struct order *order);
