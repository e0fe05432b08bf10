#include "sandbox/egress/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#define IPV4_OFFSET 12
#define MAX_LABEL 63

struct range {
    const char *network;
    int bits;
};

/* From IANA's registries of special-purpose addresses. */
static const struct range special_ipv4[] = {
    { "0.0.0.0", 8 },      { "10.0.0.0", 8 },     { "100.64.0.0", 10 },    { "127.0.0.0", 8 },
    { "169.254.0.0", 16 }, { "172.16.0.0", 12 },  { "192.0.0.0", 24 },     { "192.0.2.0", 24 },
    { "192.88.99.0", 24 }, { "192.168.0.0", 16 }, { "198.18.0.0", 15 },    { "198.51.100.0", 24 },
    { "203.0.113.0", 24 }, { "224.0.0.0", 3 },    { "168.63.129.16", 32 }, /* Azure's host agent answers on this public
                                                                              address. */
};
static const struct range special_ipv6[] = {
    { "2001::", 23 }, { "2001:db8::", 32 }, { "2002::", 16 }, { "3fff::", 20 }
};

static const struct address ipv4_mapped = { { [10] = 0xff, [11] = 0xff } };
static const struct address nat64 = { { 0x00, 0x64, 0xff, 0x9b } };
static const struct address global_unicast = { { 0x20 } };

static bool is_ipv4(const struct address *self)
{
    return address_within(self, &ipv4_mapped, 96);
}

bool address_parse(struct address *self, const char *text)
{
    *self = ipv4_mapped;
    return inet_pton(AF_INET, text, self->bytes + IPV4_OFFSET) == 1 || inet_pton(AF_INET6, text, self->bytes) == 1;
}

bool address_from_socket(struct address *self, const struct sockaddr *socket_address)
{
    const void *any = socket_address;
    *self = ipv4_mapped;
    if (socket_address->sa_family == AF_INET)
        memcpy(self->bytes + IPV4_OFFSET, &((const struct sockaddr_in *)any)->sin_addr, 4);
    else if (socket_address->sa_family == AF_INET6)
        memcpy(self->bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, 16);
    else
        return false;
    return true;
}

socklen_t address_to_socket(const struct address *self, int port, struct sockaddr_storage *out)
{
    if (is_ipv4(self)) {
        struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons((uint16_t)port) };
        memcpy(&ipv4.sin_addr, self->bytes + IPV4_OFFSET, 4);
        memcpy(out, &ipv4, sizeof(ipv4));
        return sizeof(ipv4);
    }
    struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port) };
    memcpy(&ipv6.sin6_addr, self->bytes, 16);
    memcpy(out, &ipv6, sizeof(ipv6));
    return sizeof(ipv6);
}

bool address_within(const struct address *self, const struct address *network, int bits)
{
    size_t whole = (size_t)bits / 8;
    if (memcmp(self->bytes, network->bytes, whole) != 0)
        return false;
    return bits % 8 == 0 || (self->bytes[whole] ^ network->bytes[whole]) >> (8 - bits % 8) == 0;
}

static bool within_any(const struct address *self, const struct range *ranges, size_t count, int leading_bits)
{
    for (size_t i = 0; i < count; i++) {
        struct address network;
        if (address_parse(&network, ranges[i].network) && address_within(self, &network, leading_bits + ranges[i].bits))
            return true;
    }
    return false;
}

bool address_is_public(const struct address *self)
{
    if (is_ipv4(self) || address_within(self, &nat64, 96)) {
        struct address ipv4 = ipv4_mapped;
        memcpy(ipv4.bytes + IPV4_OFFSET, self->bytes + IPV4_OFFSET, 4);
        return !within_any(&ipv4, special_ipv4, COUNT_OF(special_ipv4), 96);
    }
    return address_within(self, &global_unicast, 3) && !within_any(self, special_ipv6, COUNT_OF(special_ipv6), 0);
}

static bool is_host_name(const char *name)
{
    for (;;) {
        size_t label = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (label == 0 || label > MAX_LABEL)
            return false;
        if (name[label] != '.')
            return name[label] == '\0';
        name += label + 1;
    }
}

int host_parse(char host[HOST_SIZE], const char *text, size_t size, struct error *err)
{
    bool bracketed = size >= 2 && text[0] == '[' && text[size - 1] == ']';
    if (bracketed) {
        text++;
        size -= 2;
    } else if (size > 0 && text[size - 1] == '.') {
        size--;
    }
    if (size > 253 || memchr(text, '\0', size))
        return error_set(err, ERR_INVALID, "the host name is too long or holds a NUL");
    for (size_t i = 0; i < size; i++)
        host[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    host[size] = '\0';
    struct in6_addr ipv6;
    if (bracketed ? inet_pton(AF_INET6, host, &ipv6) == 1 : is_host_name(host))
        return 0;
    return error_set(err, ERR_INVALID,
                     "the host must be a name in ASCII (xn--... for other scripts), an IPv4 address, "
                     "or an IPv6 address in brackets");
}

int port_parse(const char *text, size_t size)
{
    int port = 0;
    for (size_t i = 0; i < size && port <= UINT16_MAX; i++) {
        if (text[i] < '0' || text[i] > '9')
            return -1;
        port = port * 10 + text[i] - '0';
    }
    return port >= 1 && port <= UINT16_MAX ? port : -1;
}

bool address_is_on_loopback(const struct address *self)
{
    return address_within(self, &(struct address){ .bytes = { [10] = 0xff, [11] = 0xff, [12] = 127 } }, 104) ||
           address_within(self, &(struct address){ .bytes = { [15] = 1 } }, 128);
}

void destination_label(const struct destination *self, char out[DESTINATION_LABEL_SIZE])
{
    snprintf(out, DESTINATION_LABEL_SIZE, strchr(self->host, ':') ? "[%s]:%d" : "%s:%d", self->host, self->port);
}

bool address_is_local(const struct address *self)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return true;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        struct address own;
        found = each->ifa_addr && address_from_socket(&own, each->ifa_addr) && address_within(self, &own, 128);
    }
    freeifaddrs(interfaces);
    return found;
}
