/* gateway.h: what all of a broker's proxies share: the upstream proxy, and the roots that servers are checked against.
 * Loop thread only. */
#pragma once

#include "base/schema.h"
#include "sandbox/egress/address.h"

#include <openssl/types.h>

struct gateway;

struct upstream {
    struct destination destination;
    char *headers; /* Its Proxy-Authorization line, or "". */
};

/* The members of the config file's `egress`. */
extern const struct field gateway_fields[];

/* `settings` has been checked against gateway_fields, or is NULL. */
struct gateway *gateway_new(const json_t *settings, struct error *err);
/* After every proxy that uses it. Safe on NULL. */
void gateway_destroy(struct gateway **self);

/* NULL if `host` is dialled directly. */
const struct upstream *gateway_upstream_for(const struct gateway *self, const char *host);

/* Reads the system's roots, which is slow. Call it before serving; otherwise their first use does. */
void gateway_load_roots(struct gateway *self);
/* The same roots as PEM, with those of `ca_file`. */
const char *gateway_roots(struct gateway *self);
/* A new TLS client whose handshake fails unless the server proves that it is `host`. */
SSL *gateway_new_client(struct gateway *self, const char *host);
