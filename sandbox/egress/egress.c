/* Each connection reads its request, applies the rules, gets a route, and then relays bytes both ways. */
#include "sandbox/egress/egress.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "sandbox/egress/authority.h"
#include "sandbox/egress/leg.h"
#include "sandbox/egress/request.h"
#include "sandbox/egress/rewriter.h"
#include "sandbox/egress/route.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_MAX_CONNECTIONS 64
#define DEFAULT_MAX_TRANSFER_MB 16384
#define MAX_LOG_LINES_A_SECOND 50
#define TLS_HANDSHAKE_RECORD 0x16
#define TRANSFER_USED_UP "this sandbox has used up its network transfer limit (max_transfer_mb)"

enum phase {
    READING_HEAD,
    ROUTING,
    LISTENING_IN, /* A tunnel to a secret's host, whose first bytes will tell how to read it. */
    RELAYING,
    REFUSED,
    BROKEN, /* To be reset, before the loop goes on. */
};

/* A route has its own, shorter ones. */
static const uint64_t phase_timeout_ms[] = {
    [READING_HEAD] = 30000, [ROUTING] = 600000, [LISTENING_IN] = 600000, [RELAYING] = 600000, [REFUSED] = 2000,
};
#define HANDSHAKE_TIMEOUT_MS 30000

struct egress {
    struct egress_config config;
    char *sandbox_id;
    struct rules *rules;
    int listen_fd;
    struct watch *listener;
    struct timer *listen_again;

    struct list connections;
    int64_t connection_count, max_connections;
    int64_t transferred_bytes, max_transfer_bytes; /* A maximum of 0 sets none. */
    struct resolver *resolver;

    uint64_t log_window_ms;
    int lines_in_window;
};

struct connection {
    struct egress *egress;
    enum phase phase;
    struct timer *deadline;
    struct leg client, server; /* While one is backed up, the other is not read. */
    struct buffer early;       /* What the client sent before there was a server. */
    struct proxy_request request;
    char label[DESTINATION_LABEL_SIZE];
    const struct upstream *upstream;
    struct route *route;
    bool is_loopback;
    struct secrets *secrets;   /* Until the rewriter has them. */
    struct rewriter *rewriter; /* NULL if the client's bytes pass unread. */
    bool close_is_announced;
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
    self->config.refused(self->config.arg, notice);
    if (may_log(self))
        log_info("egress_refused", "sandbox_id", self->sandbox_id, "reason", reason);
}

static bool transfer_used_up(const struct egress *egress)
{
    return egress->max_transfer_bytes > 0 && egress->transferred_bytes >= egress->max_transfer_bytes;
}

static void connection_close(struct connection *self)
{
    self->egress->connection_count--;
    list_remove(&self->link);
    route_destroy(&self->route);
    timer_destroy(&self->deadline);
    leg_close(&self->client);
    leg_close(&self->server);
    buffer_free(&self->early);
    secrets_destroy(&self->secrets);
    rewriter_destroy(&self->rewriter);
    free(self);
}

/* The reason is in the status line too, since that is all most clients show of a failed CONNECT. */
static char *refusal(struct egress *egress, int status, const char *reason)
{
    report_refusal(egress, reason);
    auto_free char *body = xasprintf("cellblock: %s\n", reason);
    return xasprintf("HTTP/1.1 %d cellblock: %s\r\nContent-Type: text/plain\r\n"
                     "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                     status, reason, strlen(body), body);
}

/* The client is then read until it closes, because closing on unread bytes would reset the connection. */
PRINTF_LIKE(3, 4) static void refuse(struct connection *self, int status, const char *format, ...)
{
    char reason[800];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof(reason), format, values);
    va_end(values);
    leg_close(&self->server);
    auto_free char *response = refusal(self->egress, status, reason);
    leg_send(&self->client, response, strlen(response));
    leg_end(&self->client, false);
    self->phase = REFUSED;
    timer_start(self->deadline, phase_timeout_ms[REFUSED]);
}

static bool is_relaying(const struct connection *self)
{
    return self->phase == LISTENING_IN || self->phase == RELAYING;
}

static bool reads_client(const struct connection *self)
{
    return is_relaying(self) ? !leg_is_backed_up(&self->server) : self->phase != ROUTING;
}

static bool is_finished(const struct connection *self)
{
    if (is_relaying(self))
        return self->client.output == LEG_SHUT && self->server.output == LEG_SHUT;
    return self->client.ended;
}

/* The last step of every event: writes what it can, and then waits for the next, or closes. */
static void settle(struct connection *self)
{
    if (is_relaying(self) && self->client.ended)
        leg_end(&self->server, self->client.was_cut);
    if (is_relaying(self) && self->server.ended)
        leg_end(&self->client, self->server.was_cut);
    if (self->phase == BROKEN || leg_flush(&self->client) < 0 || (is_relaying(self) && leg_flush(&self->server) < 0)) {
        /* A reset, unlike a clean end, tells the client that what it received is incomplete. */
        setsockopt(self->client.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
        connection_close(self);
        return;
    }
    if (is_finished(self)) {
        connection_close(self);
        return;
    }
    if (self->phase != READING_HEAD && self->phase != REFUSED)
        timer_start(self->deadline,
                    leg_is_shaking_hands(&self->server) ? HANDSHAKE_TIMEOUT_MS : phase_timeout_ms[self->phase]);
    leg_await(&self->client, reads_client(self));
    leg_await(&self->server, !leg_is_backed_up(&self->client));
}

/* Relaying. */

static void pass(struct connection *self, struct leg *to, const struct buffer *bytes)
{
    if (bytes->size > 0 && transfer_used_up(self->egress)) {
        report_refusal(self->egress, TRANSFER_USED_UP);
        self->phase = BROKEN;
        return;
    }
    self->egress->transferred_bytes += (int64_t)bytes->size;
    leg_send(to, bytes->data, bytes->size);
}

static void pass_to_server(struct connection *self, const struct buffer *bytes)
{
    struct error err;
    auto_buffer struct buffer rewritten = { 0 };
    if (self->rewriter && rewriter_feed(self->rewriter, bytes->data, bytes->size, &rewritten, &err) < 0)
        refuse(self, err.kind == ERR_FORBIDDEN ? 403 : 400, "a request to %s was not sent: %s", self->label,
               err.message);
    else
        pass(self, &self->server, self->rewriter ? &rewritten : bytes);
}

/* The client must learn that its request was the connection's last. If it kept a plain one, it would send its next
 * request, for whatever host, to this one. */
static void pass_to_client(struct connection *self, const struct buffer *bytes)
{
    bool is_last = self->rewriter ? rewriter_has_taken_last(self->rewriter) : !self->request.is_tunnel;
    const char *line_end = is_last && !self->close_is_announced ? memchr(bytes->data, '\n', bytes->size) : NULL;
    size_t line_size = line_end ? (size_t)(line_end - bytes->data) + 1 : 0;
    int status = line_end ? http_status_of(bytes->data, line_size) : 0;
    /* An interim answer is followed by the real one. */
    self->close_is_announced |= is_last && status / 100 != 1;
    auto_buffer struct buffer announcing = { 0 };
    if (status >= 200) {
        buffer_append(&announcing, bytes->data, line_size);
        buffer_append_text(&announcing, "Connection: close\r\n");
        buffer_append(&announcing, bytes->data + line_size, bytes->size - line_size);
    }
    pass(self, &self->client, status >= 200 ? &announcing : bytes);
}

static void refuse_server(struct connection *self, const char *cause)
{
    refuse(self, 502, "%s is allowed, but no trusted TLS connection to it could be made (%s)", self->label, cause);
}

/* Its leg holds back all that is sent until the server has proved its name. */
static void secure_server(struct connection *self)
{
    struct error err;
    SSL *tls = gateway_new_client(self->egress->config.gateway, self->request.destination.host);
    if (leg_start_tls(&self->server, tls, NULL, &err) < 0)
        refuse_server(self, err.message);
}

static void begin_rewriting(struct connection *self, const char *proxy_headers)
{
    self->rewriter = rewriter_new(&(struct rewriting){ .destination = self->request.destination,
                                                       .secrets = take_ptr(&self->secrets),
                                                       .is_exposed = !self->server.tls && !self->is_loopback,
                                                       .is_single = !self->request.is_tunnel,
                                                       .proxy_headers = proxy_headers });
}

static void open_tls(struct connection *self, const struct buffer *hello)
{
    struct error err;
    SSL *tls = authority_new_server(self->egress->config.authority, self->request.destination.host);
    if (!tls || leg_start_tls(&self->client, tls, hello, &err) < 0) {
        self->phase = BROKEN;
        return;
    }
    secure_server(self);
    begin_rewriting(self, NULL);
}

/* Node tunnels plain HTTP too. Any other protocol passes unread, and so gets no secret. */
static void read_tunnel_as(struct connection *self, const struct buffer *first)
{
    self->phase = RELAYING;
    if (first->data[0] == TLS_HANDSHAKE_RECORD) {
        open_tls(self, first);
        return;
    }
    struct error ignored;
    auto_http_head struct http_head head = { 0 };
    if (http_head_parse(&head, first->data, first->size, &ignored) >= 0)
        begin_rewriting(self, NULL);
    pass_to_server(self, first);
}

static void take_client_bytes(struct connection *self, const struct buffer *bytes)
{
    if (bytes->size > 0 && self->phase == LISTENING_IN)
        read_tunnel_as(self, bytes);
    else if (bytes->size > 0 && self->phase == RELAYING)
        pass_to_server(self, bytes);
}

static void read_server(struct connection *self)
{
    struct error err;
    auto_buffer struct buffer bytes = { 0 };
    bool was_shaking_hands = leg_is_shaking_hands(&self->server);
    int result = leg_receive(&self->server, &bytes, &err);
    if (result < 0 && was_shaking_hands) {
        refuse_server(self, err.message);
    } else if (result < 0) {
        self->phase = BROKEN;
    } else if (bytes.size > 0) {
        self->phase = RELAYING; /* A server that speaks first speaks neither HTTP nor TLS. */
        pass_to_client(self, &bytes);
    }
}

static void on_server(void *arg, int events)
{
    struct connection *self = arg;
    if ((events & UV_READABLE) && !self->server.ended && !leg_is_backed_up(&self->client))
        read_server(self);
    settle(self);
}

/* Getting there. */

static void on_route_opened(void *arg, int fd, bool is_loopback)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    struct connection *self = arg;
    const struct proxy_request *request = &self->request;
    route_destroy(&self->route);
    if (may_log(self->egress))
        log_info("egress_allowed", "sandbox_id", self->egress->sandbox_id, "destination", self->label);
    leg_open(&self->server, self->egress->config.loop, fd, on_server, self);
    self->is_loopback = is_loopback;
    self->phase = request->is_tunnel && self->secrets ? LISTENING_IN : RELAYING;
    if (request->is_tunnel)
        leg_send(&self->client, established, strlen(established));
    if (request->is_secure)
        secure_server(self);
    /* An upstream proxy would take a second request for any host, so it must get exactly one. */
    bool asks_upstream = self->upstream && !request->is_tunnel && !request->is_secure;
    if (asks_upstream || (self->secrets && !request->is_tunnel))
        begin_rewriting(self, asks_upstream ? self->upstream->headers : NULL);
    take_client_bytes(self, &self->early);
    buffer_free(&self->early);
    settle(self);
}

static void on_route_failed(void *arg, int status, const char *reason)
{
    struct connection *self = arg;
    refuse(self, status, "%s", reason);
    route_destroy(&self->route);
    settle(self);
}

static void find_route(struct connection *self)
{
    static const struct route_events events = { .opened = on_route_opened, .failed = on_route_failed };
    const struct egress_config *config = &self->egress->config;
    const struct destination *destination = &self->request.destination;
    json_auto_t *secrets = config->authority ? config->secrets(config->arg) : NULL;
    self->secrets = secrets_for(secrets, destination);
    self->upstream = gateway_upstream_for(config->gateway, destination->host);
    struct route_request request = { .loop = config->loop,
                                     .resolver = self->egress->resolver,
                                     .rules = self->egress->rules,
                                     .destination = destination,
                                     .upstream = self->upstream,
                                     .wants_tunnel = self->request.is_tunnel || self->request.is_secure };
    self->route = route_new(&request, &events, self);
    self->phase = ROUTING;
}

static void take_head_bytes(struct connection *self, const struct buffer *bytes)
{
    buffer_append(&self->early, bytes->data, bytes->size);
    struct error err;
    auto_buffer struct buffer forwarded = { 0 };
    int result = proxy_request_parse(self->early.data, self->early.size, &self->request, &forwarded, &err);
    if (result < 0)
        refuse(self, 400, "the proxy cannot read the request: %s", err.message);
    if (result <= 0)
        return;
    size_t head_size = self->request.head_size;
    buffer_append(&forwarded, self->early.data + head_size, self->early.size - head_size);
    buffer_free(&self->early);
    buffer_append(&self->early, forwarded.data, forwarded.size);
    destination_label(&self->request.destination, self->label);
    if (!rules_allow_destination(self->egress->rules, &self->request.destination))
        refuse(self, 403, "this sandbox's network rules do not allow %s", self->label);
    else if (transfer_used_up(self->egress))
        refuse(self, 403, TRANSFER_USED_UP);
    else
        find_route(self);
}

/* Clients show only that the certificate is unknown, and not why. */
static void explain_distrust(struct connection *self, const char *cause)
{
    auto_free char *reason = xasprintf(
        "a program broke off TLS with %s (%s). That host has a secret, so the proxy answers for it, with a certificate "
        "that only programs which read the file $SSL_CERT_FILE trust",
        self->label, cause);
    report_refusal(self->egress, reason);
}

static void read_client(struct connection *self)
{
    struct error err;
    auto_buffer struct buffer bytes = { 0 };
    bool was_shaking_hands = leg_is_shaking_hands(&self->client);
    if (leg_receive(&self->client, &bytes, &err) < 0) {
        if (was_shaking_hands && self->phase == RELAYING)
            explain_distrust(self, err.message);
        self->phase = BROKEN;
    } else if (self->phase == READING_HEAD && bytes.size > 0) {
        take_head_bytes(self, &bytes);
    } else {
        take_client_bytes(self, &bytes);
    }
}

static void on_client(void *arg, int events)
{
    struct connection *self = arg;
    if ((events & UV_READABLE) && !self->client.ended && reads_client(self))
        read_client(self);
    settle(self);
}

static void on_deadline(void *arg)
{
    struct connection *self = arg;
    if (!leg_is_shaking_hands(&self->server)) {
        connection_close(self);
        return;
    }
    refuse_server(self, "it did not answer in time");
    settle(self);
}

/* Takes `client_fd`. */
static void connection_start(struct egress *egress, int client_fd)
{
    if (egress->connection_count >= egress->max_connections) {
        auto_free char *reason = xasprintf("this sandbox already has %lld connections open, the most allowed",
                                           (long long)egress->max_connections);
        auto_free char *response = refusal(egress, 503, reason);
        send(client_fd, response, strlen(response), MSG_NOSIGNAL);
        shutdown(client_fd, SHUT_WR);
        close(client_fd);
        return;
    }
    struct connection *self = xnew(struct connection);
    self->egress = egress;
    self->deadline = timer_new(egress->config.loop, on_deadline, self);
    timer_start(self->deadline, phase_timeout_ms[READING_HEAD]);
    leg_open(&self->client, egress->config.loop, client_fd, on_client, self);
    self->server.fd = -1;
    list_append(&egress->connections, &self->link);
    egress->connection_count++;
    settle(self);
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

struct egress *egress_new(int listen_fd, const struct egress_config *config)
{
    struct egress *self = xnew(struct egress);
    *self = (struct egress){
        .config = *config,
        .sandbox_id = xstrdup(config->sandbox_id),
        .rules = rules_new_narrowed(config->network, config->narrowing),
        .resolver = resolver_new(config->loop),
        .listen_fd = listen_fd,
        .listener = watch_new(config->loop, listen_fd, on_new_client, self),
        .listen_again = timer_new(config->loop, listen_again, self),
        .max_connections = json_get_integer(config->network, "max_connections", DEFAULT_MAX_CONNECTIONS),
        .max_transfer_bytes = json_get_integer(config->network, "max_transfer_mb", DEFAULT_MAX_TRANSFER_MB) << 20,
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
