/* basic_auth.h: HTTP's Basic scheme. */
#pragma once

#include "base/buffer.h"

/* Leaves the user's name in `user`, and returns the password, which lies in the same buffer. NULL if `header` is NULL
 * or of another scheme. */
const char *basic_auth_read(const char *header, struct buffer *user);
