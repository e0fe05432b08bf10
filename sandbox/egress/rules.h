/* rules.h: where a sandbox may connect. Pure: nothing here resolves a name or opens a socket.
 *
 * An entry is HOST or HOST:PORT. HOST is a name, `*.name`, `*`, an address or a CIDR range (IPv6 in brackets).
 * PORT is a number or `*`; without it, ports 80 and 443 are meant. */
#pragma once

#include "sandbox/egress/address.h"

#include <jansson.h>

struct rules;

/* Field checks for the entries of `allow` and `allow_private`. */
int rules_check_entry(const json_t *value, struct error *err);
int rules_check_private_entry(const json_t *value, struct error *err);

/* `network` has been checked against egress_fields. */
struct rules *rules_new(const json_t *network);
/* The same, less what `narrowing` (may be NULL) denies: see NARROWING_FIELD. */
struct rules *rules_new_narrowed(const json_t *network, const json_t *narrowing);
void rules_destroy(struct rules **self);

/* Whether the destination is worth resolving. A name that fails here never reaches DNS. */
bool rules_allow_destination(const struct rules *self, const struct destination *destination);
/* Whether it may be reached at `address`. `is_local` says that the address is this machine's, which makes it private.
 */
bool rules_allow_address(const struct rules *self, const struct destination *destination, const struct address *address,
                         bool is_local);
/* Whether an entry names `host`, a name or an address, on any port. Wildcards for public hosts do not count. */
bool rules_name_host(const struct rules *self, const char *host);
/* Whether the rules allow the host of `entry`, which has been checked, on one of its ports at least. */
bool rules_overlap_entry(const struct rules *self, const char *entry);
/* Whether the operator listed the destination by name, so that an upstream proxy may be left to resolve it. */
bool rules_vouch_for_name(const struct rules *self, const struct destination *destination);
/* Whether a narrowing denies any address or range. */
bool rules_deny_addresses(const struct rules *self);
