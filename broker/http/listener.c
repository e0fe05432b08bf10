#include "broker/http/listener.h"

#include "base/memory.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

bool address_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)(const void *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    if (address->sa_family != AF_INET6)
        return false;
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

static bool is_port(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= 5 && !text[digits] && strtol(text, NULL, 10) <= UINT16_MAX;
}

static int resolve(const char *address, struct addrinfo **found, struct error *err)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    if (!is_port(port))
        return error_set(err, ERR_INVALID, "expected HOST:PORT, with a port from 0 to 65535");

    size_t size = colon ? (size_t)(colon - address) : 0;
    bool bracketed = size >= 2 && address[0] == '[' && address[size - 1] == ']';
    auto_free char *host = bracketed ? xmemdup(address + 1, size - 2) : xmemdup(address, size);
    /* Clients try 127.0.0.1 for "localhost" sooner or later, but not all of them try ::1. */
    const char *name = !*host || strcmp(host, "localhost") == 0 ? "127.0.0.1" : host;
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    int code = getaddrinfo(name, port, &hints, found);
    return code == 0 ? 0 : error_set(err, ERR_INVALID, "%s", gai_strerror(code));
}

static int bind_to(const struct addrinfo *address, struct error *err)
{
    auto_fd int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1;
    /* Accepted sockets inherit TCP_NODELAY. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0)
        return error_errno(err, "make a socket");
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return take_fd(&fd);
    if (errno == EADDRINUSE)
        return error_set(err, ERR_CONFLICT, "the port is in use; choose another with --listen");
    return error_errno(err, "bind");
}

static int describe(int fd, char **url, bool *on_loopback, struct error *err)
{
    struct sockaddr_storage bound = { 0 };
    socklen_t size = sizeof bound;
    struct sockaddr *address = (struct sockaddr *)&bound;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(fd, address, &size) < 0 ||
        getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return error_errno(err, "read the bound address");
    *url = xasprintf(bound.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    *on_loopback = address_is_loopback(address);
    return 0;
}

int listener_open(const char *address, char **url, bool *on_loopback, struct error *err)
{
    struct addrinfo *found = NULL;
    if (resolve(address, &found, err) < 0 || !found)
        return error_wrap(err, "listen on %s", address);
    auto_fd int fd = bind_to(found, err);
    freeaddrinfo(found);
    if (fd < 0 || describe(fd, url, on_loopback, err) < 0)
        return error_wrap(err, "listen on %s", address);
    return take_fd(&fd);
}
