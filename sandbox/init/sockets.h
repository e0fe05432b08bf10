/* sockets.h: sockets made inside the jail for the broker, so that no path or address is resolved outside it. */
#pragma once

#include "sandbox/wire/message.h"

/* Answers MESSAGE_DIAL_UNIX, MESSAGE_DIAL_TCP or MESSAGE_LISTEN on CHANNEL_FD. */
void sockets_serve(const struct message *request);
