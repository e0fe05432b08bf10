/* exchange.h: one request passed to a server in a sandbox, and its hostile reply passed back, each at the pace of its
 * reader. Loop thread only. */
#pragma once

#include "broker/doors/visit.h"

/* Takes over the visit, whose call goes on until the request has closed. `fd` is connected to the server; it is
 * duplicated. A door that does not claim the port's own host passes on only the headers of the content. */
void exchange_begin(struct visit *visit, int fd);
