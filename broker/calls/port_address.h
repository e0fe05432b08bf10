/* port_address.h: the host name of a sandbox's port, PORT-SANDBOX_ID.DOMAIN. Each is an origin of its own, so a page
 * that a sandbox serves shares none with the API, the console or another port. Pure. `config` is the broker's. */
#pragma once

#include "base/schema.h"

#include <stdint.h>

#define MAX_DNS_LABEL 63
#define PORT_TOKEN_PARAMETER "cellblock_token"

struct port_address {
    char sandbox_id[MAX_DNS_LABEL + 1];
    uint16_t port;
};

/* The config section "ports". */
extern const struct field port_settings[];

/* Whether `authority`, a Host header that may be NULL, names a port. */
bool port_address_parse(struct port_address *out, const json_t *config, const char *authority);

/* These return a new string. `base_url` is the broker as the client reaches it, such as http://127.0.0.1:8787. */

/* What follows the host name's first label, with any port number: "localhost:8787". */
char *port_address_domain(const json_t *config, const char *base_url);
/* With no slash at the end. NULL if the sandbox's id is too long for a host name. */
char *port_address_url(const json_t *config, const char *base_url, const char *sandbox_id, uint16_t port,
                       struct error *err);
