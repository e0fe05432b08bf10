/* credentials.h: who a request to the E2B door is from. Outside the control plane it carries a sandbox's own token or a
 * signature made with it, never the API key. */
#pragma once

#include "broker/doors/visit.h"

/* The door's `admit`. Every call of the visit then names the sandbox of its token, or of its path. */
bool e2b_admit(struct visit *visit);
