/* server.c: server.h and request.h, over libmicrohttpd. The daemon pulls: it calls us for each step of a request, and a
 * request that waits for its door is suspended. Doors push: their calls only record a wish and wake the request. */
#include "broker/http/server.h"

#include "base/budget.h"
#include "base/clock.h"
#include "base/crypto.h"
#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/http/linger.h"
#include "broker/http/listener.h"
#include "broker/http/outbox.h"
#include "broker/http/request.h"
#include "broker/http/target.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#define HTTP_REQUEST_ID_SIZE 65
/* A reply up to this size leaves with its headers in one write. A larger one is pulled, so that headway shows. */
#define BLOCK_BYTES ((size_t)64 << 10)
/* About a millisecond of parsing. */
/* A route that takes a larger body takes more values too, in this proportion. */
#define BYTES_FOR_A_VALUE 32
#define INLINE_PARSE_BYTES (32 << 10)
/* A body that occupies memory must grow by this much within each stall timeout. */
#define HEADWAY_BYTES (16 << 10)
/* The daemon can miss an end of input that arrives together with data. */
#define HUNG_UP_GRACE_MS 1000
#define QUIET_SENDER_MS 1000
/* An unwanted body up to this size is read to its end, so that the connection can be used again. */
#define SKIPPABLE_BODY_BYTES (64 << 10)
#define NEW_ID_SIZE 25
/* Holds a request's headers, and its body and reply in passing. */
#define CONNECTION_MEMORY_BYTES ((size_t)64 << 10)

struct http_limits {
    size_t json_bytes, json_depth;
    uint64_t stall_ms, idle_ms, keepalive_ms;
    size_t connections;
};

struct http_server {
    uv_loop_t *loop;
    json_t *settings;
    struct http_limits limits;
    char *url;
    bool on_loopback;
    bool stopping;

    struct MHD_Daemon *daemon;
    struct watch *daemon_watch;
    uv_idle_t pump; /* Active while the daemon has work that no descriptor will announce. */
    int hangup_fd;  /* An epoll set: the daemon does not watch suspended connections. */
    struct watch *hangup_watch;

    struct http_handler handler;

    struct list connections; /* Among those with no request, the longest unused is first. */
    size_t connection_count;
    struct lingerers *lingerers;
    struct budget *budget;
};

struct http_connection {
    struct list link;
    struct http_server *server;
    struct MHD_Connection *handle;
    int fd;
    struct timer *deadline; /* Runs whenever the next move is the client's. */
    bool hung_up;
    bool suspended;
    char *target; /* Of the request being read, as it was sent. */
    struct http_request *request;
};

/* How far the daemon has got. */
enum http_phase { PHASE_HEAD, PHASE_BODY, PHASE_READ, PHASE_SENDING, PHASE_UPGRADED };
/* What the door wants done with the body. */
enum body_wish { BODY_HOLD, BODY_JSON, BODY_WHOLE, BODY_CHUNKS, BODY_DELIVERED };
enum reply_state { REPLY_NONE, REPLY_STREAMING, REPLY_COMPLETE, REPLY_ABORTED, REPLY_UPGRADE, REPLY_DROPPED };

struct http_body {
    enum body_wish wish;
    bool is_measured;
    int64_t size;
    size_t max_values, limit;
    struct buffer content;
    struct holding holding;
    size_t size_at_last_deadline;
    struct parse_job *parsing;
};

struct http_reply {
    enum reply_state state;
    int status;
    const char *refusal_code;
    int64_t size;
    json_t *headers; /* An array of [name, value]. */
    struct outbox *outbox;
    struct holding holding;
    size_t written;
    bool owes_drained;
    bool headers_pushed;
    struct buffer filler;
    uint64_t filler_interval_ms;
    struct timer *filler_timer;
    http_upgraded_fn *upgraded;
    struct MHD_UpgradeResponseHandle *upgrade;
};

struct http_request {
    struct http_server *server;
    struct http_connection *connection;
    size_t prefix_size;
    http_describe_fn *describe;
    const struct http_hooks *hooks;
    void *arg;

    enum http_phase phase;
    const char *method;
    struct http_target target;
    char id[HTTP_REQUEST_ID_SIZE];
    uint64_t started_ms;
    bool refusal_is_counted;
    struct http_body body;
    struct http_reply reply;
};

static const struct field name_field = { .type = FIELD_STRING, .min = 1, .max = 300 };

// clang-format off
const struct field http_settings[] = {
    { .name = "max_connections", .type = FIELD_INTEGER, .min = 1, .max = 100000, .fallback = "2048",
      .help = "Open connections. At the limit the longest unused is closed; if all are in use, more wait in the listen queue, with no reply, until one ends." },
    { .name = "max_json_bytes", .type = FIELD_INTEGER, .min = 1024, .max = 1 << 30, .fallback = "8388608",
      .help = "The largest JSON request body. Uploads stream, up to the disk limit." },
    { .name = "max_json_depth", .type = FIELD_INTEGER, .min = 8, .max = 1024, .fallback = "64",
      .help = "How deeply a JSON body may nest." },
    { .name = "max_buffered_bytes", .type = FIELD_INTEGER, .min = 1024, .fallback = "268435456",
      .help = "Memory held for all clients: request bodies, unread replies and results that wait to be fetched. Past it "
              "those that nobody reads are dropped, and a body that does not fit gets 503." },
    { .name = "stall_timeout_s", .type = FIELD_NUMBER, .min = 0.1, .max = 86400, .fallback = "30",
      .help = "A client that makes no headway with its request or its reply for this long is disconnected." },
    { .name = "idle_timeout_s", .type = FIELD_NUMBER, .min = 0.1, .max = 86400, .fallback = "120",
      .help = "How long a connection is kept between requests." },
    { .name = "keepalive_s", .type = FIELD_NUMBER, .min = 0.05, .max = 3600, .fallback = "10",
      .help = "A quiet streamed reply gets a filler line this often." },
    { .name = "allowed_origins", .type = FIELD_ARRAY, .item = &name_field, .fallback = "[]",
      .help = "Origins of web pages that may call the server, such as https://app.example.com." },
    { .name = "allowed_hosts", .type = FIELD_ARRAY, .item = &name_field, .fallback = "[]",
      .help = "Host names that /mcp answers to, besides localhost and addresses. Empty means any, unless the server "
              "listens on loopback." },
    { 0 },
};
// clang-format on

/* Running the daemon, and holding a connection while its door is at work */

static void on_pump(uv_idle_t *pump);

static void wake_daemon(struct http_server *self)
{
    uv_idle_start(&self->pump, on_pump);
}

static void run_daemon(struct http_server *self)
{
    uv_idle_stop(&self->pump);
    MHD_run(self->daemon);
    /* The daemon keeps no timeouts of its own, so it names one only when it has work left. */
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    if (MHD_get_timeout(self->daemon, &timeout_ms) == MHD_YES)
        wake_daemon(self);
}

static void on_pump(uv_idle_t *pump)
{
    run_daemon(container_of(pump, struct http_server, pump));
}

static void on_daemon_ready(void *arg, int events)
{
    (void)events;
    run_daemon(arg);
}

static bool is_sending(const struct http_connection *self)
{
    return self->request && self->request->phase >= PHASE_SENDING;
}

static void set_deadline(struct http_connection *self, uint64_t delay_ms)
{
    timer_start(self->deadline, self->hung_up && !is_sending(self) ? HUNG_UP_GRACE_MS : delay_ms);
}

static void expect_progress(struct http_connection *self)
{
    set_deadline(self, self->server->limits.stall_ms);
}

/* Only inside the daemon's callbacks. Returns false, without suspending, if the client has hung up. */
static bool suspend(struct http_connection *self)
{
    if (self->hung_up)
        return false;
    self->suspended = true;
    timer_stop(self->deadline);
    MHD_suspend_connection(self->handle);
    return true;
}

static void resume(struct http_connection *self)
{
    if (!self->suspended)
        return;
    self->suspended = false;
    expect_progress(self);
    MHD_resume_connection(self->handle);
    wake_daemon(self->server);
}

/* What a request asked */

void http_set_hooks(struct http_request *self, const struct http_hooks *hooks, void *arg)
{
    self->hooks = hooks;
    self->arg = arg;
}

const char *http_method(const struct http_request *self)
{
    return self->method;
}

const char *http_raw_path(const struct http_request *self)
{
    return self->target.raw_path + self->prefix_size;
}

const char *http_path(const struct http_request *self)
{
    return self->target.path + self->prefix_size;
}

const char *http_raw_query(const struct http_request *self)
{
    return self->target.raw_query;
}

bool http_can_be_relayed(const struct http_request *self)
{
    return self->body.is_measured && self->target.raw_path[0] == '/';
}

const json_t *http_query_pairs(const struct http_request *self)
{
    return self->target.query;
}

const char *http_header(const struct http_request *self, const char *name)
{
    if (self->target.authority && strcasecmp(name, "Host") == 0)
        return self->target.authority;
    return MHD_lookup_connection_value(self->connection->handle, MHD_HEADER_KIND, name);
}

static enum MHD_Result add_pair(void *pairs, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    json_array_append_new(pairs, json_pack("[oo]", json_text(name), json_text(value ? value : "")));
    return MHD_YES;
}

json_t *http_header_pairs(const struct http_request *self)
{
    json_t *pairs = json_array();
    MHD_get_connection_values(self->connection->handle, MHD_HEADER_KIND, add_pair, pairs);
    for (size_t i = 0; self->target.authority && i < json_array_size(pairs); i++) {
        json_t *pair = json_array_get(pairs, i);
        if (strcasecmp(json_string_value(json_array_get(pair, 0)), "Host") == 0)
            json_array_set_new(pair, 1, json_string(self->target.authority));
    }
    return pairs;
}

const char *http_request_id(const struct http_request *self)
{
    return self->id;
}

bool http_peer_is_loopback(const struct http_request *self)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(self->connection->handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    return info && info->client_addr && address_is_loopback(info->client_addr);
}

const json_t *http_server_settings(const struct http_request *self)
{
    return self->server->settings;
}

bool http_server_is_on_loopback(const struct http_request *self)
{
    return self->server->on_loopback;
}

struct budget *http_server_budget(const struct http_request *self)
{
    return self->server->budget;
}

void http_mount(struct http_request *self, const char *prefix, http_describe_fn *describe)
{
    self->prefix_size = strlen(prefix);
    self->describe = describe;
}

/* A reply, as its door writes it */

static bool refusal_cannot_wait(const struct http_request *self)
{
    if (self->reply.state != REPLY_COMPLETE || self->reply.status < 400)
        return false;
    bool client_waits = self->phase == PHASE_HEAD && http_header(self, "Expect");
    return client_waits || self->body.size < 0 || self->body.size > SKIPPABLE_BODY_BYTES;
}

/* Whether it was refused in the middle of a body that is not worth reading to its end. */
static bool owes_refusal(const struct http_request *self)
{
    return self->phase == PHASE_BODY && refusal_cannot_wait(self);
}

/* Closes the connection with nothing more sent. */
static void drop_request(struct http_request *self)
{
    http_upgrade_close(self);
    self->reply.state = REPLY_DROPPED;
    resume(self->connection);
}

void http_add_header(struct http_request *self, const char *name, const char *value)
{
    auto_free char *plain = xstrdup(value);
    for (char *at = plain; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = ' ';
    json_array_append_new(self->reply.headers, json_pack("[so]", name, json_text(plain)));
}

bool http_has_replied(const struct http_request *self)
{
    return self->reply.state != REPLY_NONE;
}

static bool begin(struct http_request *self, enum reply_state state, int status, const char *content_type)
{
    if (http_has_replied(self))
        return false;
    self->reply.state = state;
    self->reply.status = status;
    if (content_type) {
        http_add_header(self, "Content-Type", content_type);
        http_add_header(self, "X-Content-Type-Options", "nosniff");
    }
    resume(self->connection);
    /* The daemon steps a request only when more of its body comes, so a refusal gets a deadline of its own. */
    if (owes_refusal(self))
        set_deadline(self->connection, QUIET_SENDER_MS);
    return true;
}

void http_reply(struct http_request *self, int status, const char *content_type, const char *data, size_t size)
{
    if (!begin(self, REPLY_COMPLETE, status, content_type))
        return;
    if (size > 0)
        outbox_write(self->reply.outbox, data, size);
    self->reply.size = (int64_t)size;
}

void http_refuse_as(struct http_request *self, int status, const struct error *err)
{
    if (http_has_replied(self)) {
        http_abort(self);
        return;
    }
    self->reply.refusal_code = err->code;
    if (!self->refusal_is_counted)
        self->server->handler.refused(self->server->handler.arg, err);
    if (status == MHD_HTTP_UNAUTHORIZED)
        http_add_header(self, "WWW-Authenticate", "Bearer");
    if (err->retry_after_s > 0 || status == MHD_HTTP_TOO_MANY_REQUESTS) {
        char seconds[16];
        snprintf(seconds, sizeof seconds, "%d", err->retry_after_s > 0 ? err->retry_after_s : 1);
        http_add_header(self, "Retry-After", seconds);
    }
    json_auto_t *body = self->describe ? self->describe(self, err) : json_refusal(err);
    http_reply_json(self, status, body);
}

void http_leave_refusal_uncounted(struct http_request *self)
{
    self->refusal_is_counted = true;
}

void http_refuse(struct http_request *self, const struct error *err)
{
    http_refuse_as(self, error_http_status(err), err);
}

void http_stream_begin(struct http_request *self, int status, const char *content_type, int64_t size)
{
    if (!begin(self, REPLY_STREAMING, status, content_type))
        return;
    self->reply.size = size;
    if (size < 0 && content_type)
        http_add_header(self, "Cache-Control", "no-cache");
    if (size < 0)
        http_add_header(self, "X-Accel-Buffering", "no");
}

static void on_outbox_filled(void *arg)
{
    struct http_request *self = arg;
    holding_set(&self->reply.holding, outbox_memory(self->reply.outbox));
    self->reply.owes_drained = true;
    if (self->reply.filler_timer)
        timer_start(self->reply.filler_timer, self->reply.filler_interval_ms);
    resume(self->connection);
}

void http_stream_write(struct http_request *self, const void *data, size_t size)
{
    if (self->reply.state != REPLY_STREAMING || size == 0)
        return;
    self->reply.written += size;
    outbox_write(self->reply.outbox, data, size);
    holding_set(&self->reply.holding, outbox_memory(self->reply.outbox));
}

size_t http_stream_written(const struct http_request *self)
{
    return self->reply.written;
}

void http_stream_json_line(struct http_request *self, const json_t *value)
{
    if (self->reply.state != REPLY_STREAMING)
        return;
    outbox_write_json_line(self->reply.outbox, value);
    holding_set(&self->reply.holding, outbox_memory(self->reply.outbox));
}

void http_stream_end_with_json(struct http_request *self, const json_t *value)
{
    http_stream_json_line(self, value);
    http_stream_end(self);
}

void http_reply_json(struct http_request *self, int status, const json_t *body)
{
    if (http_has_replied(self))
        return;
    if (body && outbox_defers(body)) {
        http_stream_begin(self, status, "application/json", -1);
        http_stream_end_with_json(self, body);
        return;
    }
    auto_buffer struct buffer text = { 0 };
    if (body) {
        json_append(&text, body, 0);
        buffer_append_text(&text, "\n");
    }
    http_reply(self, status, body ? "application/json" : NULL, text.data, text.size);
}

size_t http_stream_queued(const struct http_request *self)
{
    return outbox_size(self->reply.outbox);
}

static void send_filler(void *arg)
{
    struct http_request *self = arg;
    if (http_stream_queued(self) == 0)
        http_stream_write(self, self->reply.filler.data, self->reply.filler.size);
    else
        timer_start(self->reply.filler_timer, self->reply.filler_interval_ms);
}

uint64_t http_keep_alive_ms(const struct http_request *self)
{
    return self->server->limits.keepalive_ms;
}

void http_stream_keep_alive(struct http_request *self, const void *data, size_t size, uint64_t interval_ms)
{
    struct http_reply *reply = &self->reply;
    buffer_free(&reply->filler);
    buffer_append(&reply->filler, data, size);
    reply->filler_interval_ms = interval_ms ? interval_ms : http_keep_alive_ms(self);
    if (!reply->filler_timer)
        reply->filler_timer = timer_new(self->server->loop, send_filler, self);
    timer_start(reply->filler_timer, reply->filler_interval_ms);
}

static void end_stream(struct http_request *self, enum reply_state state)
{
    if (self->reply.state != REPLY_STREAMING)
        return;
    self->reply.state = state;
    resume(self->connection);
}

void http_stream_end(struct http_request *self)
{
    end_stream(self, REPLY_COMPLETE);
}

void http_abort(struct http_request *self)
{
    if (http_has_replied(self))
        end_stream(self, REPLY_ABORTED);
    else
        drop_request(self);
}

void http_upgrade(struct http_request *self, const char *protocol, http_upgraded_fn *upgraded)
{
    if (!begin(self, REPLY_UPGRADE, MHD_HTTP_SWITCHING_PROTOCOLS, NULL))
        return;
    http_add_header(self, "Upgrade", protocol);
    self->reply.upgraded = upgraded;
}

void http_upgrade_close(struct http_request *self)
{
    if (self->reply.state != REPLY_UPGRADE)
        return;
    self->reply.state = REPLY_DROPPED;
    if (self->reply.upgrade)
        MHD_upgrade_action(take_ptr(&self->reply.upgrade), MHD_UPGRADE_ACTION_CLOSE);
    wake_daemon(self->server);
}

static void free_reply(struct http_reply *self)
{
    holding_set(&self->holding, 0);
    outbox_destroy(&self->outbox);
    json_decref(self->headers);
    buffer_free(&self->filler);
    timer_destroy(&self->filler_timer);
}

/* Handing a reply to the daemon */

/* The daemon holds the headers back for the first bytes of the body. Setting this option sends them. */
static void push_headers(struct http_request *self)
{
    int on = 1;
    if (!self->reply.headers_pushed)
        setsockopt(self->connection->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    self->reply.headers_pushed = true;
}

static ssize_t pull(void *arg, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct http_request *self = arg;
    struct http_reply *reply = &self->reply;
    if (self->connection->suspended)
        return 0;
    if (reply->state == REPLY_STREAMING && reply->owes_drained && http_stream_queued(self) == 0) {
        reply->owes_drained = false;
        if (self->hooks->drained)
            self->hooks->drained(self->arg);
    }
    if (reply->state == REPLY_DROPPED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = 0;
    const char *ready = outbox_ready(reply->outbox, &size);
    if (size > 0) {
        size = size < room ? size : room;
        memcpy(out, ready, size);
        outbox_consume(reply->outbox, size);
        holding_set(&reply->holding, outbox_memory(reply->outbox));
        holding_touch(&reply->holding);
        expect_progress(self->connection);
        return (ssize_t)size;
    }
    bool has_more = reply->state == REPLY_STREAMING || http_stream_queued(self) > 0;
    if (has_more && suspend(self->connection)) {
        push_headers(self);
        return 0;
    }
    bool whole = !has_more && reply->state == REPLY_COMPLETE && reply->size < 0;
    return whole ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void on_upgraded(void *arg, struct MHD_Connection *handle, void *context, const char *early, size_t early_size,
                        MHD_socket fd, struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)handle, (void)context;
    struct http_request *self = arg;
    self->phase = PHASE_UPGRADED;
    timer_stop(self->connection->deadline);
    if (self->reply.state == REPLY_UPGRADE) {
        self->reply.upgrade = upgrade;
        self->reply.upgraded(self->arg, fd, early, early_size);
    } else {
        MHD_upgrade_action(upgrade, MHD_UPGRADE_ACTION_CLOSE);
        wake_daemon(self->server);
    }
}

static struct MHD_Response *response_new(struct http_request *self)
{
    struct http_reply *reply = &self->reply;
    if (reply->state == REPLY_UPGRADE)
        return MHD_create_response_for_upgrade(on_upgraded, self);
    size_t ready_size = 0;
    const char *ready = outbox_ready(reply->outbox, &ready_size);
    if (reply->state == REPLY_COMPLETE && reply->size == (int64_t)ready_size && ready_size <= BLOCK_BYTES)
        return MHD_create_response_from_buffer(ready_size, (char *)ready, MHD_RESPMEM_MUST_COPY);
    uint64_t size = reply->size < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)reply->size;
    return MHD_create_response_from_callback(size, BLOCK_BYTES, pull, self, NULL);
}

static const char *header_part(const json_t *header, size_t part)
{
    return json_string_value(json_array_get(header, part));
}

static enum MHD_Result queue_response(struct http_request *self)
{
    struct MHD_Response *response = self->reply.state == REPLY_DROPPED ? NULL : response_new(self);
    if (!response)
        return MHD_NO;
    size_t index;
    json_t *header;
    json_array_foreach (self->reply.headers, index, header)
        MHD_add_response_header(response, header_part(header, 0), header_part(header, 1));
    self->phase = PHASE_SENDING;
    expect_progress(self->connection);
    enum MHD_Result queued = MHD_queue_response(self->connection->handle, (unsigned)self->reply.status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Sends the reply past the daemon, which cannot answer in the middle of a body. The connection must then close. */
static void send_early(struct http_request *self)
{
    const struct http_reply *reply = &self->reply;
    size_t ready_size = 0;
    const char *ready = outbox_ready(reply->outbox, &ready_size);
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %zu\r\n", reply->status,
                  MHD_get_reason_phrase_for((unsigned)reply->status), ready_size);
    size_t index;
    json_t *header;
    json_array_foreach (reply->headers, index, header)
        buffer_printf(&text, "%s: %s\r\n", header_part(header, 0), header_part(header, 1));
    buffer_append_text(&text, "\r\n");
    buffer_append(&text, ready, ready_size);
    /* A refusal is short enough for one write. */
    if (send(self->connection->fd, text.data, text.size, MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
        lingerers_add(self->server->lingerers, self->connection->fd);
}

/* A body: gathered within limits, or passed on chunk by chunk */

struct parse_job {
    struct http_request *request; /* NULL once it has closed. */
    struct buffer text;
    size_t max_depth, max_values;
    json_t *value;
    struct error err;
};

static enum MHD_Result count_framing(void *count, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind, (void)value;
    *(int *)count += strcasecmp(name, "Content-Length") == 0 || strcasecmp(name, "Transfer-Encoding") == 0;
    return MHD_YES;
}

/* A body that a proxy could measure differently is refused. Its unknown size then closes the connection. */
static int measure_body(struct http_request *self, struct error *err)
{
    self->body.size = -1;
    int framing_headers = 0;
    MHD_get_connection_values(self->connection->handle, MHD_HEADER_KIND, count_framing, &framing_headers);
    if (framing_headers > 1)
        return error_set(err, ERR_INVALID, "send one Content-Length or one Transfer-Encoding, not several");

    const char *encoding = http_header(self, "Transfer-Encoding");
    if (encoding)
        return strcasecmp(encoding, "chunked") == 0 ? 0
                                                    : error_set(err, ERR_INVALID, "Transfer-Encoding must be chunked");
    const char *length = http_header(self, "Content-Length");
    if (length && (!*length || length[strspn(length, "0123456789")]))
        return error_set(err, ERR_INVALID, "Content-Length is not a number");
    self->body.size = length ? strtoll(length, NULL, 10) : 0;
    return 0;
}

int64_t http_body_size(const struct http_request *self)
{
    return self->body.size;
}

static void refuse_size(struct http_request *self)
{
    struct error err;
    error_set(&err, ERR_TOO_LARGE, "the request body is larger than the limit of %zu bytes", self->body.limit);
    http_refuse(self, &err);
}

static void start_gathering(struct http_request *self, enum body_wish wish, size_t limit)
{
    if (self->body.wish != BODY_HOLD)
        return;
    self->body.wish = wish;
    self->body.limit = limit ? limit : self->server->limits.json_bytes;
    if (self->body.size > 0 && (uint64_t)self->body.size > self->body.limit)
        refuse_size(self);
    resume(self->connection);
}

void http_read_json(struct http_request *self, size_t limit)
{
    self->body.max_values = limit / BYTES_FOR_A_VALUE > JSON_MAX_VALUES ? limit / BYTES_FOR_A_VALUE : JSON_MAX_VALUES;
    start_gathering(self, BODY_JSON, limit);
}

void http_read_all(struct http_request *self, size_t limit)
{
    start_gathering(self, BODY_WHOLE, limit);
}

void http_read_stream(struct http_request *self)
{
    if (self->body.wish != BODY_HOLD)
        return;
    self->body.wish = BODY_CHUNKS;
    resume(self->connection);
}

static void gather(struct http_request *self, const char *data, size_t size)
{
    struct http_body *body = &self->body;
    if (size > body->limit - body->content.size) {
        refuse_size(self);
        return;
    }
    if (!budget_can_pin(self->server->budget, size)) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "too many large requests are arriving at once; try again shortly");
        err.retry_after_s = 1;
        http_refuse(self, &err);
        return;
    }
    buffer_append(&body->content, data, size);
    holding_set(&body->holding, body->content.size);
    if (body->content.size - body->size_at_last_deadline >= HEADWAY_BYTES) {
        body->size_at_last_deadline = body->content.size;
        expect_progress(self->connection);
    }
}

static void take_body(struct http_request *self, const char *data, size_t size)
{
    if (self->body.wish != BODY_CHUNKS) {
        gather(self, data, size);
        return;
    }
    expect_progress(self->connection);
    /* Held first, so that a hook that asks for more and then returns false is not left waiting. */
    self->body.wish = BODY_HOLD;
    if (!self->hooks->chunk || self->hooks->chunk(self->arg, data, size))
        self->body.wish = BODY_CHUNKS;
}

static void release_content(struct http_request *self)
{
    holding_set(&self->body.holding, 0);
    buffer_free(&self->body.content);
}

static void parse(void *arg)
{
    struct parse_job *job = arg;
    if (job->text.size > 0)
        job->value = json_parse_within(job->text.data, job->text.size, job->max_depth, job->max_values, &job->err);
    buffer_free(&job->text);
}

static void hand_over_json(void *arg)
{
    auto_free struct parse_job *job = arg;
    json_auto_t *value = job->value;
    struct http_request *request = job->request;
    if (!request)
        return;
    request->body.parsing = NULL;
    release_content(request);
    if (job->err.kind != ERR_NONE)
        http_refuse(request, &job->err);
    else if (request->hooks->json && !http_has_replied(request))
        request->hooks->json(request->arg, value);
}

static void deliver_json(struct http_request *self)
{
    struct parse_job *job = xnew(struct parse_job);
    *job = (struct parse_job){ .request = self,
                               .text = self->body.content,
                               .max_depth = self->server->limits.json_depth,
                               .max_values = self->body.max_values };
    self->body.content = (struct buffer){ 0 };
    if (job->text.size > INLINE_PARSE_BYTES) {
        self->body.parsing = job;
        pool_run(self->server->loop, parse, hand_over_json, job);
        return;
    }
    parse(job);
    hand_over_json(job);
}

static void deliver_body(struct http_request *self)
{
    enum body_wish wish = self->body.wish;
    if (wish == BODY_HOLD || wish == BODY_DELIVERED)
        return;
    self->body.wish = BODY_DELIVERED;
    if (wish == BODY_JSON) {
        deliver_json(self);
        return;
    }
    if (wish == BODY_WHOLE && self->hooks->content)
        self->hooks->content(self->arg, buffer_text(&self->body.content), self->body.content.size);
    if (wish == BODY_CHUNKS && self->hooks->chunks_ended)
        self->hooks->chunks_ended(self->arg);
    release_content(self);
}

static void free_body(struct http_request *self)
{
    if (self->body.parsing)
        self->body.parsing->request = NULL;
    release_content(self);
}

/* A connection's deadline and hang-up */

/* The daemon notices the dead socket and cleans up in its usual way. */
static void cut_off(struct http_connection *self)
{
    if (is_sending(self)) {
        /* A reset, so that Linux does not keep the unsent bytes either. */
        struct linger at_once = { .l_onoff = 1 };
        setsockopt(self->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    }
    shutdown(self->fd, SHUT_RDWR);
}

static void give_up_reply(struct holding *holding)
{
    struct http_request *self = container_of(holding, struct http_request, reply.holding);
    log_warning("http_reply_dropped", "request_id", self->id, "cause", "unread, past http.max_buffered_bytes");
    holding_set(holding, 0);
    outbox_destroy(&self->reply.outbox);
    self->reply.outbox = outbox_new(self->server->loop, on_outbox_filled, self);
    drop_request(self);
    cut_off(self->connection);
}

static bool door_waits_on(const struct http_connection *self)
{
    const struct http_request *request = self->request;
    return is_sending(self) && !self->hung_up && request->hooks->stalled && request->hooks->stalled(request->arg);
}

static void on_deadline(void *arg)
{
    struct http_connection *self = arg;
    if (door_waits_on(self)) {
        expect_progress(self);
        return;
    }
    if (self->request && owes_refusal(self->request)) {
        send_early(self->request);
        drop_request(self->request);
    } else if (self->request && !self->hung_up) {
        log_info("http_client_stalled", "request_id", self->request->id);
    }
    cut_off(self);
}

/* So that connections which never send a request cannot lock everyone else out. */
static void make_room(struct http_server *server)
{
    if (server->connection_count < server->limits.connections)
        return;
    list_each (connection, &server->connections, struct http_connection, link) {
        if (!connection->request && !connection->hung_up) {
            connection->hung_up = true;
            shutdown(connection->fd, SHUT_RDWR);
            return;
        }
    }
}

static void expect_request(struct http_connection *self)
{
    set_deadline(self, self->server->limits.idle_ms);
    list_remove(&self->link);
    list_append(&self->server->connections, &self->link);
    make_room(self->server);
}

static struct http_connection *connection_new(struct http_server *server, struct MHD_Connection *handle)
{
    struct http_connection *self = xnew(struct http_connection);
    self->server = server;
    self->handle = handle;
    self->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    self->deadline = timer_new(server->loop, on_deadline, self);
    server->connection_count++;
    make_room(server);
    list_append(&server->connections, &self->link);

    struct epoll_event event = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = self };
    /* A connection that cannot be watched must never be left waiting. */
    self->hung_up = epoll_ctl(server->hangup_fd, EPOLL_CTL_ADD, self->fd, &event) < 0;
    expect_progress(self);
    return self;
}

static void connection_destroy(struct http_connection *self)
{
    epoll_ctl(self->server->hangup_fd, EPOLL_CTL_DEL, self->fd, NULL);
    timer_destroy(&self->deadline);
    list_remove(&self->link);
    self->server->connection_count--;
    /* A daemon that had run out of connections or descriptors listens again only on its next run. */
    wake_daemon(self->server);
    free(self->target);
    free(self);
}

static void on_connection(void *server, struct MHD_Connection *handle, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *context = connection_new(server, handle);
    else
        connection_destroy(take_ptr(context));
}

static struct http_connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void collect_hangups(void *server, int events)
{
    (void)events;
    struct epoll_event hangups[64];
    int count = epoll_wait(((struct http_server *)server)->hangup_fd, hangups, COUNT_OF(hangups), 0);
    for (int i = 0; i < count; i++) {
        struct http_connection *connection = hangups[i].data.ptr;
        connection->hung_up = true;
        if (connection->suspended)
            drop_request(connection->request);
        else if (!is_sending(connection))
            expect_progress(connection);
    }
}

/* A request from its first line to its end, as the daemon steps through it */

static const struct http_hooks no_hooks;

static void *note_target(void *server, const char *target, struct MHD_Connection *handle)
{
    (void)server;
    struct http_connection *connection = connection_of(handle);
    free(connection->target);
    connection->target = xstrdup(target);
    return NULL;
}

static void choose_id(struct http_request *self)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:";
    const char *given = http_header(self, "X-Request-Id");
    size_t size = given ? strspn(given, plain) : 0;
    if (size > 0 && size < sizeof self->id && !given[size])
        memcpy(self->id, given, size + 1);
    else
        random_hex(self->id, NEW_ID_SIZE);
}

static struct http_request *request_new(struct http_connection *connection, const char *method)
{
    struct http_request *self = xnew(struct http_request);
    self->server = connection->server;
    self->connection = connection;
    self->hooks = &no_hooks;
    self->method = method;
    self->started_ms = clock_monotonic_ms();
    self->reply.headers = json_array();
    self->reply.outbox = outbox_new(self->server->loop, on_outbox_filled, self);
    holding_init(&self->reply.holding, self->server->budget, give_up_reply);
    holding_init(&self->body.holding, self->server->budget, NULL);
    connection->request = self;
    choose_id(self);
    http_add_header(self, "X-Request-Id", self->id);
    expect_progress(connection);
    return self;
}

static void dispatch(struct http_request *self)
{
    struct error err = { 0 };
    int parsed = http_target_parse(&self->target, self->connection->target ? self->connection->target : "", &err);
    self->body.is_measured = measure_body(self, &err) == 0;
    bool malformed = !self->body.is_measured || parsed < 0;
    self->server->handler.handle(self->server->handler.arg, self, malformed ? &err : NULL);
}

static enum MHD_Result wait_for_door(struct http_request *self)
{
    return suspend(self->connection) ? MHD_YES : MHD_NO;
}

/* Before or within the body; `*size` is 0 before it. */
static enum MHD_Result step_in_body(struct http_request *self, const char *data, size_t *size)
{
    if (!http_has_replied(self)) {
        if (self->body.wish == BODY_HOLD)
            return wait_for_door(self);
        if (*size > 0)
            take_body(self, data, *size);
    }
    if (refusal_cannot_wait(self)) {
        send_early(self);
        return MHD_NO;
    }
    self->phase = PHASE_BODY;
    *size = 0;
    return MHD_YES;
}

static enum MHD_Result step_after_body(struct http_request *self)
{
    self->phase = PHASE_READ;
    if (!http_has_replied(self))
        deliver_body(self);
    return http_has_replied(self) ? queue_response(self) : wait_for_door(self);
}

static enum MHD_Result step_request(void *server, struct MHD_Connection *handle, const char *url, const char *method,
                                    const char *version, const char *data, size_t *size, void **context)
{
    (void)url, (void)version;
    if (((struct http_server *)server)->stopping)
        return MHD_NO;
    struct http_request *self = *context;
    if (!self) {
        *context = self = request_new(connection_of(handle), method);
        dispatch(self);
        /* A client without TCP_NODELAY holds its body until the head is acknowledged, which Linux puts off by 40 ms. */
        if (self->body.size != 0)
            setsockopt(self->connection->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){ 1 }, sizeof(int));
    }
    if (self->reply.state == REPLY_DROPPED)
        return MHD_NO;
    if (self->connection->suspended)
        return MHD_YES;
    if (self->phase == PHASE_HEAD && self->body.size == 0) {
        /* The daemon closes the connection after a reply that is queued at this first step. */
        self->phase = PHASE_BODY;
        return MHD_YES;
    }
    return self->phase == PHASE_HEAD || *size > 0 ? step_in_body(self, data, size) : step_after_body(self);
}

/* The query is left out: it may hold a token. */
static void log_request(const struct http_request *self)
{
    char status[16], duration[24];
    snprintf(status, sizeof status, "%d", self->reply.status);
    snprintf(duration, sizeof duration, "%" PRIu64, clock_monotonic_ms() - self->started_ms);
    log_event(self->reply.status >= 400 ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, "http_request", "request_id", self->id,
              "method", self->method, "path", self->target.raw_path, "status", self->reply.status ? status : "none",
              "code", self->reply.refusal_code, "duration_ms", duration, NULL);
}

static void on_request_completed(void *server, struct MHD_Connection *handle, void **context,
                                 enum MHD_RequestTerminationCode code)
{
    (void)server, (void)handle, (void)code;
    struct http_request *self = take_ptr(context);
    if (!self)
        return;
    self->reply.state = REPLY_DROPPED;
    self->reply.upgrade = NULL;
    self->connection->suspended = false;
    if (self->hooks->closed)
        self->hooks->closed(self->arg);
    log_request(self);

    self->connection->request = NULL;
    expect_request(self->connection);
    free_body(self);
    free_reply(&self->reply);
    http_target_free(&self->target);
    free(self);
}

/* The server */

static uint64_t milliseconds(const json_t *settings, const char *key)
{
    return (uint64_t)(json_get_number(settings, key, 0) * 1000);
}

static struct http_limits read_limits(const json_t *settings)
{
    return (struct http_limits){
        .connections = (size_t)json_get_integer(settings, "max_connections", 0),
        .json_bytes = (size_t)json_get_integer(settings, "max_json_bytes", 0),
        .json_depth = (size_t)json_get_integer(settings, "max_json_depth", 0),
        .stall_ms = milliseconds(settings, "stall_timeout_s"),
        .idle_ms = milliseconds(settings, "idle_timeout_s"),
        .keepalive_ms = milliseconds(settings, "keepalive_s"),
    };
}

/* URLs are decoded in target.c, so that every version of the daemon refuses a broken one in the same way. */
static size_t keep_escapes(void *arg, struct MHD_Connection *handle, char *text)
{
    (void)arg, (void)handle;
    return strlen(text);
}

static int start_daemon(struct http_server *self, int *listen_fd, struct error *err)
{
    // clang-format off
    self->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE, 0, NULL, NULL, step_request, self,
        MHD_OPTION_LISTEN_SOCKET, *listen_fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)self->limits.connections,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, self,
        MHD_OPTION_URI_LOG_CALLBACK, note_target, self,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_completed, self,
        MHD_OPTION_END);
    // clang-format on
    if (!self->daemon)
        return error_errno(err, "start the HTTP server");
    take_fd(listen_fd);
    int daemon_fd = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    self->daemon_watch = watch_new(self->loop, daemon_fd, on_daemon_ready, self);
    watch_set(self->daemon_watch, UV_READABLE);
    wake_daemon(self);
    return 0;
}

static int start(struct http_server *self, const char *address, struct error *err)
{
    self->hangup_fd = epoll_create1(EPOLL_CLOEXEC);
    if (self->hangup_fd < 0)
        return error_errno(err, "make an epoll set");
    self->hangup_watch = watch_new(self->loop, self->hangup_fd, collect_hangups, self);
    watch_set(self->hangup_watch, UV_READABLE);

    auto_fd int listen_fd = listener_open(address, &self->url, &self->on_loopback, err);
    return listen_fd < 0 ? -1 : start_daemon(self, &listen_fd, err);
}

struct http_server *http_server_new(uv_loop_t *loop, struct budget *budget, const char *address, json_t *settings,
                                    struct error *err)
{
    struct http_server *self = xnew(struct http_server);
    self->loop = loop;
    self->budget = budget;
    self->settings = json_incref(settings);
    self->limits = read_limits(settings);
    self->lingerers = lingerers_new(loop);
    list_init(&self->connections);
    uv_idle_init(loop, &self->pump);
    if (start(self, address, err) < 0)
        http_server_destroy(&self);
    return self;
}

void http_server_set_handler(struct http_server *self, struct http_handler handler)
{
    self->handler = handler;
}

void http_server_stop_listening(struct http_server *self)
{
    /* Connections that are still in the queue would be reset, and look as if their requests might have run. */
    MHD_run(self->daemon);
    int listen_fd = MHD_quiesce_daemon(self->daemon);
    if (listen_fd >= 0)
        close(listen_fd);
    wake_daemon(self);
}

const char *http_server_url(const struct http_server *self)
{
    return self->url;
}

size_t http_server_unsent_replies(const struct http_server *self)
{
    size_t count = 0;
    list_each (connection, &self->connections, struct http_connection, link)
        count += connection->request && connection->request->reply.state == REPLY_COMPLETE;
    return count;
}

static void stop_daemon(struct http_server *self)
{
    self->stopping = true;
    list_each (connection, &self->connections, struct http_connection, link)
        if (connection->request)
            drop_request(connection->request);
    /* The daemon refuses to stop while it counts a connection as suspended. */
    MHD_run(self->daemon);
    MHD_stop_daemon(self->daemon);
}

static void free_server(uv_handle_t *pump)
{
    free(container_of((uv_idle_t *)pump, struct http_server, pump));
}

void http_server_destroy(struct http_server **self)
{
    struct http_server *server = take_ptr(self);
    if (!server)
        return;
    watch_destroy(&server->daemon_watch);
    if (server->daemon)
        stop_daemon(server);
    watch_destroy(&server->hangup_watch);
    fd_close(&server->hangup_fd);
    lingerers_destroy(&server->lingerers);
    json_decref(server->settings);
    free(server->url);
    uv_close((uv_handle_t *)&server->pump, free_server);
}
