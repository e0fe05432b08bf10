/* authority.h: the certificate authority of one sandbox's proxy. Its keys exist only in the broker's memory, and
 * nothing but that sandbox trusts it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <openssl/types.h>

struct authority;

struct authority *authority_new(struct error *err);
/* Safe on NULL. */
void authority_destroy(struct authority **self);

/* Appends its certificate as PEM. */
void authority_write(const struct authority *self, struct buffer *out);
/* A new TLS server with a certificate for `host`, which host_parse has checked. NULL if OpenSSL fails. */
SSL *authority_new_server(const struct authority *self, const char *host);
