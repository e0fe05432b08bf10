/* cookies.h: the cookie that holds a port's token, among the cookies of a sandbox's own server. Pure. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

/* Whether the Cookie header `header`, which may be NULL, holds `token`. It compares in constant time. */
bool cookies_hold_token(const char *header, const char *token);
/* Appends a Cookie header's other cookies. */
void cookies_without_token(struct buffer *out, const char *header);
/* A new Set-Cookie value. */
char *cookies_grant(const char *token, bool is_secure);
/* A new Set-Cookie value: a server's own, kept to its own host. NULL if it would replace the token. */
char *cookies_confine(const char *set_cookie);
