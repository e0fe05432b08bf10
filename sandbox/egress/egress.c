/* Each connection reads its request, applies the rules, dials, and then relays bytes both ways. */
#include "sandbox/egress/egress.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "sandbox/egress/http_head.h"
#include "sandbox/egress/lookup.h"
#include "sandbox/egress/request.h"
#include "sandbox/egress/rules.h"

#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_MAX_CONNECTIONS 64
#define DEFAULT_MAX_TRANSFER_MB 16384
#define MAX_LOG_LINES_A_SECOND 50
#define MAX_ADDRESSES 8
#define CHUNK_BYTES 65536

enum phase { READING_HEAD, RESOLVING, DIALLING, RELAYING, REFUSED };

static const uint64_t phase_timeout_ms[] = {
    [READING_HEAD] = 30000, [RESOLVING] = 30000, [DIALLING] = 10000, [RELAYING] = 600000, [REFUSED] = 2000,
};

struct egress {
    uv_loop_t *loop;
    char *sandbox_id;
    struct rules *rules;
    int listen_fd;
    struct watch *listener;
    struct timer *listen_again;

    struct list connections;
    int64_t connection_count, max_connections;
    int64_t transferred_bytes, max_transfer_bytes; /* A maximum of 0 sets none. */
    struct resolver *resolver;

    egress_refused_fn *refused;
    void *arg;
    uint64_t log_window_ms;
    int lines_in_window;
};

struct side {
    int fd;
    struct watch *watch;
    struct buffer unsent; /* For this side. While it holds anything, the other side is not read. */
    bool ended;           /* It will send no more. */
};

struct connection {
    struct egress *egress;
    enum phase phase;
    struct timer *deadline;
    struct side client, server;
    struct buffer head;
    struct proxy_request request;
    char label[HOST_SIZE + 8]; /* host:port */
    struct lookup *lookup;
    struct address addresses[MAX_ADDRESSES];
    size_t address_count, addresses_tried;
    int dial_errno;
    bool response_begun;
    struct list link;
};

/* Counts a line of the log, and says whether the sandbox is still within its share. */
static bool may_log(struct egress *self)
{
    uint64_t now_ms = clock_monotonic_ms();
    if (now_ms - self->log_window_ms >= 1000) {
        self->log_window_ms = now_ms;
        self->lines_in_window = 0;
    }
    return self->lines_in_window++ < MAX_LOG_LINES_A_SECOND;
}

static void report_refusal(struct egress *self, const char *reason)
{
    auto_free char *notice = xasprintf("A network connection was refused: %s.", reason);
    self->refused(self->arg, notice);
    if (may_log(self))
        log_info("egress_refused", "sandbox_id", self->sandbox_id, "reason", reason);
}

static void close_side(struct side *side)
{
    watch_destroy(&side->watch);
    fd_close(&side->fd);
}

static void connection_close(struct connection *self)
{
    self->egress->connection_count--;
    list_remove(&self->link);
    lookup_cancel(&self->lookup);
    timer_destroy(&self->deadline);
    close_side(&self->client);
    close_side(&self->server);
    buffer_free(&self->client.unsent);
    buffer_free(&self->server.unsent);
    buffer_free(&self->head);
    free(self);
}

static int relay_events(const struct side *side, const struct side *other)
{
    return (side->unsent.size > 0 ? UV_WRITABLE : 0) | (side->ended || other->unsent.size > 0 ? 0 : UV_READABLE);
}

/* Entering the current phase again renews its deadline and its watches. */
static void enter(struct connection *self, enum phase phase)
{
    self->phase = phase;
    timer_start(self->deadline, phase_timeout_ms[phase]);
    if (phase == RELAYING) {
        watch_set(self->client.watch, relay_events(&self->client, &self->server));
        watch_set(self->server.watch, relay_events(&self->server, &self->client));
        return;
    }
    watch_set(self->client.watch, phase == READING_HEAD || phase == REFUSED ? UV_READABLE : 0);
    if (phase == DIALLING)
        watch_set(self->server.watch, UV_WRITABLE);
}

/* The reason is in the status line too, since that is all most clients show of a failed CONNECT. */
static void send_refusal(struct egress *egress, int client_fd, int status, const char *reason)
{
    report_refusal(egress, reason);
    auto_free char *body = xasprintf("cellblock: %s\n", reason);
    auto_free char *response = xasprintf("HTTP/1.1 %d cellblock: %s\r\nContent-Type: text/plain\r\n"
                                         "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                                         status, reason, strlen(body), body);
    send(client_fd, response, strlen(response), MSG_NOSIGNAL);
    shutdown(client_fd, SHUT_WR);
}

/* The client is then read until it closes, because closing on unread bytes would reset the connection. */
PRINTF_LIKE(3, 4) static void refuse(struct connection *self, int status, const char *format, ...)
{
    char reason[800];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof(reason), format, values);
    va_end(values);
    lookup_cancel(&self->lookup);
    close_side(&self->server);
    send_refusal(self->egress, self->client.fd, status, reason);
    enter(self, REFUSED);
}

static bool would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

static bool transfer_used_up(const struct egress *egress)
{
    return egress->max_transfer_bytes > 0 && egress->transferred_bytes >= egress->max_transfer_bytes;
}

#define TRANSFER_USED_UP "this sandbox has used up its network transfer limit (max_transfer_mb)"

static int flush(struct side *side)
{
    if (side->unsent.size == 0)
        return 0;
    ssize_t sent = send(side->fd, side->unsent.data, side->unsent.size, MSG_NOSIGNAL);
    if (sent < 0)
        return would_block() ? 0 : -1;
    buffer_consume(&side->unsent, (size_t)sent);
    if (side->unsent.size == 0)
        buffer_free(&side->unsent);
    return 0;
}

/* A client that kept a plain connection would send its next request, for whatever host, to this one. */
static void queue_first_response_bytes(struct buffer *out, const char *data, size_t size)
{
    const char *line_end = memchr(data, '\n', size);
    size_t line_size = line_end ? (size_t)(line_end - data) + 1 : 0;
    bool is_final_status = http_status_of(data, line_size) >= 200;
    buffer_append(out, data, line_size);
    if (is_final_status)
        buffer_append_text(out, "Connection: close\r\n");
    buffer_append(out, data + line_size, size - line_size);
}

static int pass_on(struct connection *self, struct side *from, struct side *to)
{
    char chunk[CHUNK_BYTES];
    ssize_t size = recv(from->fd, chunk, sizeof(chunk), 0);
    if (size < 0)
        return would_block() ? 0 : -1;
    if (size == 0) {
        from->ended = true;
        shutdown(to->fd, SHUT_WR);
        return 0;
    }
    if (transfer_used_up(self->egress)) {
        report_refusal(self->egress, TRANSFER_USED_UP);
        return -1;
    }
    self->egress->transferred_bytes += size;
    if (from == &self->server && !self->request.is_tunnel && !self->response_begun)
        queue_first_response_bytes(&to->unsent, chunk, (size_t)size);
    else
        buffer_append(&to->unsent, chunk, (size_t)size);
    self->response_begun |= from == &self->server;
    return flush(to);
}

static void relay(struct connection *self, struct side *side, struct side *other, int events)
{
    bool readable = events & relay_events(side, other) & UV_READABLE;
    if (flush(side) < 0 || (readable && pass_on(self, side, other) < 0)) {
        /* A reset, unlike a clean end, tells the client that what it received is incomplete. */
        setsockopt(self->client.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
        connection_close(self);
    } else if (side->ended && other->ended) {
        connection_close(self);
    } else {
        enter(self, RELAYING);
    }
}

static void on_server(void *arg, int events);

static void send_without_delay(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

/* Dials the very addresses that were checked, so a name that changes its answer gains nothing. */
static void dial_next(struct connection *self)
{
    while (self->addresses_tried < self->address_count) {
        close_side(&self->server);
        struct sockaddr_storage target;
        socklen_t size =
            address_to_socket(&self->addresses[self->addresses_tried++], self->request.destination.port, &target);
        int fd = self->server.fd = socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd >= 0 && (connect(fd, (struct sockaddr *)&target, size) == 0 || errno == EINPROGRESS)) {
            send_without_delay(fd);
            self->server.watch = watch_new(self->egress->loop, fd, on_server, self);
            enter(self, DIALLING);
            return;
        }
        self->dial_errno = errno;
    }
    refuse(self, 502, "%s is allowed, but could not be reached (%s)", self->label, strerror(self->dial_errno));
}

static void finish_dialling(struct connection *self)
{
    socklen_t size = sizeof(self->dial_errno);
    if (getsockopt(self->server.fd, SOL_SOCKET, SO_ERROR, &self->dial_errno, &size) < 0 || self->dial_errno != 0) {
        dial_next(self);
        return;
    }
    if (may_log(self->egress))
        log_info("egress_allowed", "sandbox_id", self->egress->sandbox_id, "destination", self->label);
    self->egress->transferred_bytes += (int64_t)self->server.unsent.size;
    if (self->request.is_tunnel)
        buffer_append_text(&self->client.unsent, "HTTP/1.1 200 Connection established\r\n\r\n");
    enter(self, RELAYING);
}

static void on_server(void *arg, int events)
{
    struct connection *self = arg;
    if (self->phase == DIALLING)
        finish_dialling(self);
    else
        relay(self, &self->server, &self->client, events);
}

static void consider_address(struct connection *self, const struct address *address)
{
    /* First, since a name can have thousands of addresses, and each look at the interfaces holds the loop. */
    if (self->address_count == MAX_ADDRESSES)
        return;
    bool is_local = address_is_public(address) && address_is_local(address);
    if (rules_allow_address(self->egress->rules, &self->request.destination, address, is_local))
        self->addresses[self->address_count++] = *address;
}

static void dial_if_allowed(struct connection *self)
{
    if (self->address_count > 0)
        dial_next(self);
    else
        refuse(self, 403, "%s is a private address, which this sandbox's network rules do not allow", self->label);
}

static void on_resolved(void *arg, int status, const struct addrinfo *addresses)
{
    struct connection *self = arg;
    self->lookup = NULL;
    if (status < 0) {
        refuse(self, 502, "%s is allowed, but its name could not be resolved (%s)", self->label, uv_strerror(status));
        return;
    }
    for (const struct addrinfo *each = addresses; each; each = each->ai_next) {
        struct address address;
        if (address_from_socket(&address, each->ai_addr))
            consider_address(self, &address);
    }
    dial_if_allowed(self);
}

static void apply_rules(struct connection *self)
{
    const struct destination *destination = &self->request.destination;
    bool is_ipv6 = strchr(destination->host, ':');
    snprintf(self->label, sizeof(self->label), is_ipv6 ? "[%s]:%d" : "%s:%d", destination->host, destination->port);
    struct address address;
    if (!rules_allow_destination(self->egress->rules, destination)) {
        refuse(self, 403, "this sandbox's network rules do not allow %s", self->label);
    } else if (transfer_used_up(self->egress)) {
        refuse(self, 403, TRANSFER_USED_UP);
    } else if (address_parse(&address, destination->host)) {
        consider_address(self, &address);
        dial_if_allowed(self);
    } else {
        self->lookup = lookup_start(self->egress->resolver, destination->host, on_resolved, self);
        enter(self, RESOLVING);
    }
}

static void take_head_bytes(struct connection *self, const char *data, size_t size)
{
    buffer_append(&self->head, data, size);
    struct error err;
    int result = proxy_request_parse(self->head.data, self->head.size, &self->request, &self->server.unsent, &err);
    if (result < 0)
        refuse(self, 400, "the proxy cannot read the request: %s", err.message);
    if (result <= 0)
        return;
    size_t head_size = self->request.head_size;
    buffer_append(&self->server.unsent, self->head.data + head_size, self->head.size - head_size);
    buffer_free(&self->head);
    apply_rules(self);
}

static void on_client(void *arg, int events)
{
    struct connection *self = arg;
    if (self->phase == RELAYING) {
        relay(self, &self->client, &self->server, events);
        return;
    }
    char chunk[CHUNK_BYTES];
    ssize_t size = recv(self->client.fd, chunk, sizeof(chunk), 0);
    if (size == 0 || (size < 0 && !would_block()))
        connection_close(self);
    else if (size > 0 && self->phase == READING_HEAD)
        take_head_bytes(self, chunk, (size_t)size);
}

static void on_deadline(void *arg)
{
    struct connection *self = arg;
    if (self->phase == DIALLING) {
        self->dial_errno = ETIMEDOUT;
        dial_next(self);
    } else if (self->phase == RESOLVING) {
        refuse(self, 504, "%s is allowed, but its name was not resolved in time", self->label);
    } else {
        connection_close(self);
    }
}

/* Takes `client_fd`. */
static void connection_start(struct egress *egress, int client_fd)
{
    if (egress->connection_count >= egress->max_connections) {
        auto_free char *reason = xasprintf("this sandbox already has %lld connections open, the most allowed",
                                           (long long)egress->max_connections);
        send_refusal(egress, client_fd, 503, reason);
        close(client_fd);
        return;
    }
    send_without_delay(client_fd);
    struct connection *self = xnew(struct connection);
    self->egress = egress;
    self->deadline = timer_new(egress->loop, on_deadline, self);
    self->client = (struct side){ .fd = client_fd, .watch = watch_new(egress->loop, client_fd, on_client, self) };
    self->server.fd = -1;
    list_append(&egress->connections, &self->link);
    egress->connection_count++;
    enter(self, READING_HEAD);
}

static void listen_again(void *arg)
{
    struct egress *self = arg;
    watch_set(self->listener, UV_READABLE);
}

static void on_new_client(void *arg, int events)
{
    (void)events;
    struct egress *self = arg;
    int fd = accept4(self->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        connection_start(self, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* Out of descriptors, the listener would stay readable and the loop would spin. */
        watch_set(self->listener, 0);
        timer_start(self->listen_again, 100);
    }
}

struct egress *egress_new(uv_loop_t *loop, int listen_fd, const json_t *network, const char *sandbox_id,
                          egress_refused_fn *refused, void *arg)
{
    struct egress *self = xnew(struct egress);
    *self = (struct egress){
        .loop = loop,
        .sandbox_id = xstrdup(sandbox_id),
        .rules = rules_new(network),
        .resolver = resolver_new(loop),
        .listen_fd = listen_fd,
        .listener = watch_new(loop, listen_fd, on_new_client, self),
        .listen_again = timer_new(loop, listen_again, self),
        .max_connections = json_get_integer(network, "max_connections", DEFAULT_MAX_CONNECTIONS),
        .max_transfer_bytes = json_get_integer(network, "max_transfer_mb", DEFAULT_MAX_TRANSFER_MB) << 20,
        .refused = refused,
        .arg = arg,
    };
    list_init(&self->connections);
    listen_again(self);
    return self;
}

void egress_destroy(struct egress **self)
{
    auto_free struct egress *egress = take_ptr(self);
    if (!egress)
        return;
    list_each (connection, &egress->connections, struct connection, link)
        connection_close(connection);
    resolver_destroy(&egress->resolver);
    timer_destroy(&egress->listen_again);
    watch_destroy(&egress->listener);
    fd_close(&egress->listen_fd);
    rules_destroy(&egress->rules);
    free(egress->sandbox_id);
}
