#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/internal.h"
#include "broker/http/linger.h"
#include "broker/http/listener.h"

#include <assert.h>
#include <string.h>
#include <sys/epoll.h>

/* Holds a request's headers, and its body and reply in passing. */
#define CONNECTION_MEMORY_BYTES ((size_t)64 << 10)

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
      .help = "Request bodies held in memory, over all connections; past it a request gets 503." },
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
        .buffered_bytes = (size_t)json_get_integer(settings, "max_buffered_bytes", 0),
        .stall_ms = milliseconds(settings, "stall_timeout_s"),
        .idle_ms = milliseconds(settings, "idle_timeout_s"),
        .keepalive_ms = milliseconds(settings, "keepalive_s"),
    };
}

static void run_daemon(struct http_server *self)
{
    uv_idle_stop(&self->pump);
    MHD_run(self->daemon);
    /* The daemon keeps no timeouts of its own, so it names one only when it has work left. */
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    if (MHD_get_timeout(self->daemon, &timeout_ms) == MHD_YES)
        http_server_wake(self);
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

void http_server_wake(struct http_server *self)
{
    uv_idle_start(&self->pump, on_pump);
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
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE, 0, NULL, NULL, http_request_step, self,
        MHD_OPTION_LISTEN_SOCKET, *listen_fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)self->limits.connections,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, http_connection_notify, self,
        MHD_OPTION_URI_LOG_CALLBACK, http_request_note_target, self,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, http_request_completed, self,
        MHD_OPTION_END);
    // clang-format on
    if (!self->daemon)
        return error_errno(err, "start the HTTP server");
    take_fd(listen_fd);
    int daemon_fd = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    self->daemon_watch = watch_new(self->loop, daemon_fd, on_daemon_ready, self);
    watch_set(self->daemon_watch, UV_READABLE);
    http_server_wake(self);
    return 0;
}

static int start(struct http_server *self, const char *address, struct error *err)
{
    self->hangup_fd = epoll_create1(EPOLL_CLOEXEC);
    if (self->hangup_fd < 0)
        return error_errno(err, "make an epoll set");
    self->hangup_watch = watch_new(self->loop, self->hangup_fd, http_connections_collect_hangups, self);
    watch_set(self->hangup_watch, UV_READABLE);

    auto_fd int listen_fd = listener_open(address, &self->url, &self->on_loopback, err);
    return listen_fd < 0 ? -1 : start_daemon(self, &listen_fd, err);
}

struct http_server *http_server_new(uv_loop_t *loop, const char *address, json_t *settings, struct error *err)
{
    struct http_server *self = xnew(struct http_server);
    self->loop = loop;
    self->settings = json_incref(settings);
    self->limits = read_limits(settings);
    self->lingerers = lingerers_new(loop);
    list_init(&self->connections);
    uv_idle_init(loop, &self->pump);
    if (start(self, address, err) < 0)
        http_server_destroy(&self);
    return self;
}

void http_server_mount(struct http_server *self, const struct http_mount *mount)
{
    assert(self->mount_count < HTTP_MAX_MOUNTS);
    self->mounts[self->mount_count++] = *mount;
}

const struct http_mount *http_server_find_mount(const struct http_server *self, const char *raw_path)
{
    const struct http_mount *best = NULL;
    for (size_t i = 0; i < self->mount_count; i++) {
        size_t size = strlen(self->mounts[i].prefix);
        bool matches =
            strncmp(raw_path, self->mounts[i].prefix, size) == 0 && (!raw_path[size] || raw_path[size] == '/');
        if (matches && (!best || size > strlen(best->prefix)))
            best = &self->mounts[i];
    }
    return best;
}

void http_server_on_refusal(struct http_server *self, void (*refused)(void *arg, const struct error *err), void *arg)
{
    self->refused = refused;
    self->refused_arg = arg;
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
            http_request_drop(connection->request);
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
