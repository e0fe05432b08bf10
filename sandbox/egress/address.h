/* address.h: IP addresses and destinations, as the proxy's rules see them. All but the last function are pure. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define HOST_SIZE 256
#define DESTINATION_LABEL_SIZE (HOST_SIZE + 8)

/* IPv4 is held in its IPv4-mapped IPv6 form, so that both spellings are one address. */
struct address {
    uint8_t bytes[16];
};

struct destination {
    char host[HOST_SIZE]; /* In lower case, without brackets or a final dot. */
    int port;
};

/* Takes a dotted quad or an IPv6 address without brackets. */
bool address_parse(struct address *self, const char *text);
bool address_from_socket(struct address *self, const struct sockaddr *socket_address);
socklen_t address_to_socket(const struct address *self, int port, struct sockaddr_storage *out);
/* Whether the first `bits` of the 128 agree. */
bool address_within(const struct address *self, const struct address *network, int bits);
/* False for loopback, private, link-local, multicast and reserved addresses, and for IPv6 forms that embed one. */
bool address_is_public(const struct address *self);
bool address_is_on_loopback(const struct address *self);

/* Checks and normalises a host name, a dotted quad or an IPv6 address in brackets. */
MUST_USE int host_parse(char host[HOST_SIZE], const char *text, size_t size, struct error *err);
/* The port, or -1. */
int port_parse(const char *text, size_t size);
/* HOST:PORT, with an IPv6 address in brackets. */
void destination_label(const struct destination *self, char out[DESTINATION_LABEL_SIZE]);

/* Whether an interface of this machine has the address. If that cannot be learned, it says yes. */
bool address_is_local(const struct address *self);
