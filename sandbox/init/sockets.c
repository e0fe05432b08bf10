#include "sandbox/init/sockets.h"

#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define HANDSHAKE_MS 500 /* Loopback answers at once, unless the listener's backlog is full. */

static int dial(const void *address, socklen_t size)
{
    auto_fd int fd = socket(*(const sa_family_t *)address, SOCKET_TYPE, 0);
    if (fd < 0)
        return -1;
    if (connect(fd, (const struct sockaddr *)address, size) == 0)
        return take_fd(&fd);
    if (errno != EINPROGRESS)
        return -1;
    int outcome = EAGAIN;
    if (poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, HANDSHAKE_MS) > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &outcome, &(socklen_t){ sizeof outcome });
    errno = outcome;
    return outcome == 0 ? take_fd(&fd) : -1;
}

static int dial_unix(const char *path, struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    memcpy(address.sun_path, path, strnlen(path, sizeof address.sun_path - 1));
    int fd = dial(&address, sizeof address);
    return fd < 0 ? error_errno(err, "connect to %s in the sandbox", address.sun_path) : fd;
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (
        struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = { htonl(INADDR_LOOPBACK) } };
}

static int dial_tcp(uint16_t port, struct error *err)
{
    struct sockaddr_in v4 = loopback(port);
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback };
    int fd = dial(&v4, sizeof v4);
    if (fd >= 0)
        return fd;
    error_errno(err, "connect to port %u in the sandbox", port);
    return err->system_errno == ECONNREFUSED ? dial(&v6, sizeof v6) : -1;
}

static int listen_tcp(uint16_t port, struct error *err)
{
    struct sockaddr_in address = loopback(port);
    auto_fd int fd = socket(AF_INET, SOCKET_TYPE, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "listen on port %u in the sandbox", port);
    return take_fd(&fd);
}

void sockets_serve(const struct message *request)
{
    struct error err;
    uint16_t port = (uint16_t)request->values[0];
    auto_fd int fd = request->type == MESSAGE_DIAL_UNIX  ? dial_unix(request->text, &err)
                     : request->type == MESSAGE_DIAL_TCP ? dial_tcp(port, &err)
                                                         : listen_tcp(port, &err);
    if (fd < 0)
        message_send_failure(CHANNEL_FD, request->id, &err);
    else
        message_send(CHANNEL_FD, &(struct message){ .type = MESSAGE_SOCKET, .id = request->id },
                     &(struct message_fds){ { fd }, 1 });
}
