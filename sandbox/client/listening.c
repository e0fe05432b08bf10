#include "sandbox/client/listening.h"

#include "base/memory.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Code can neither mount nor rename anything on these paths. */
static const char *const counters[] = { "proc/1/net/sockstat", "proc/1/net/sockstat6" };
static const char *const tables[] = { "proc/1/net/tcp", "proc/1/net/tcp6" };

unsigned listening_socket_count(int root_fd)
{
    unsigned count = 0;
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        char text[128] = { 0 };
        auto_fd int fd = openat(root_fd, counters[i], O_RDONLY | O_CLOEXEC);
        /* TCP's line is the first with this word. */
        const char *figure = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strstr(text, "inuse ") : NULL;
        if (figure)
            count += (unsigned)strtoul(figure + strlen("inuse "), NULL, 10);
    }
    return count;
}

/* A row is "SLOT: ADDRESS:PORT ADDRESS:PORT STATE ...", in hexadecimal. 0 unless it is a listener's. */
static uint16_t port_of_listener(const char *row)
{
    const char *slot_end = strchr(row, ':'), *local = slot_end ? strchr(slot_end + 1, ':') : NULL;
    const char *remote = local ? strchr(local + 1, ':') : NULL, *state = remote ? strchr(remote, ' ') : NULL;
    return state && strtoul(state, NULL, 16) == TCP_LISTEN ? (uint16_t)strtoul(local + 1, NULL, 16) : 0;
}

static size_t add_listeners(FILE *table, uint16_t *ports, size_t count, size_t room)
{
    char row[256];
    if (!fgets(row, sizeof row, table))
        return count;
    /* Listeners come first. */
    for (uint16_t port = 0; count < room && fgets(row, sizeof row, table) && (port = port_of_listener(row));) {
        bool is_known = false;
        for (size_t i = 0; i < count; i++)
            is_known |= ports[i] == port;
        if (!is_known)
            ports[count++] = port;
    }
    return count;
}

size_t listening_ports(int root_fd, uint16_t *ports, size_t room)
{
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        auto_fd int fd = openat(root_fd, tables[i], O_RDONLY | O_CLOEXEC);
        FILE *table = fd < 0 ? NULL : fdopen(fd, "r");
        if (!table)
            continue;
        take_fd(&fd);
        count = add_listeners(table, ports, count, room);
        fclose(table);
    }
    return count;
}
