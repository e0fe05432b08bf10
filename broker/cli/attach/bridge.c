#include "broker/cli/attach/bridge.h"

#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "jmsg/wire.h"

#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <zmq.h>

#define HEARTBEAT JMSG_CHANNEL_COUNT
#define SOCKET_COUNT (JMSG_CHANNEL_COUNT + 1)
#define MAX_CONNECTION_FILE_BYTES 65536
#define PARENT_CHECK_MS 1000
#define SLOW_READER_WAIT_MS 10000
#define LINGER_MS 500
/* So that a flood of output leaves room for an interrupt. */
#define MESSAGES_PER_TURN 100

static const struct {
    const char *port_key;
    int type;
} socket_kinds[SOCKET_COUNT] = {
    [JMSG_SHELL] = { "shell_port", ZMQ_ROUTER }, [JMSG_IOPUB] = { "iopub_port", ZMQ_XPUB },
    [JMSG_STDIN] = { "stdin_port", ZMQ_ROUTER }, [JMSG_CONTROL] = { "control_port", ZMQ_ROUTER },
    [HEARTBEAT] = { "hb_port", ZMQ_ROUTER },
};

struct bridge {
    struct gateway_link *link;
    json_t *connection;
    const char *key;
    void *zmq;
    void *sockets[SOCKET_COUNT];
    int signals;
    struct map routes; /* From "CHANNEL SESSION" to a struct buffer with that client's routing id. */
    bool backlog, finished;
};

/* The frames of one ZeroMQ message. */
struct frames {
    struct jmsg_frame *items;
    size_t count;
};

static void frames_free(struct frames *self)
{
    for (size_t i = 0; i < self->count; i++)
        free((void *)self->items[i].data);
    free(self->items);
}

#define auto_frames __attribute__((cleanup(frames_free)))

static void receive_frames(void *socket, struct frames *out)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (zmq_msg_recv(&frame, socket, ZMQ_DONTWAIT) >= 0) {
        size_t size = zmq_msg_size(&frame);
        out->items = xrealloc(out->items, (out->count + 1) * sizeof(*out->items));
        out->items[out->count++] = (struct jmsg_frame){ xmemdup(zmq_msg_data(&frame), size), size };
        if (!zmq_msg_more(&frame))
            break;
    }
    zmq_msg_close(&frame);
}

static void send_frames(void *socket, const struct jmsg_frame *frames, size_t count, int flags)
{
    for (size_t i = 0; i < count; i++)
        if (zmq_send(socket, frames[i].data, frames[i].size, flags | (i + 1 < count ? ZMQ_SNDMORE : 0)) < 0)
            return;
}

/* A client uses one routing id for shell and stdin. */
static char *route_key(enum jmsg_channel channel, const json_t *header)
{
    const char *session = json_get_text(header, "session");
    return xasprintf("%s %s", jmsg_channel_name(channel == JMSG_CONTROL ? channel : JMSG_SHELL),
                     session ? session : "");
}

static void free_route(void *route)
{
    if (route)
        buffer_free(route);
    free(route);
}

static int from_frontend(struct bridge *self, enum jmsg_channel channel, const struct frames *frames, struct error *err)
{
    /* A kernel drops what it cannot verify. */
    struct error ignored;
    auto_jmsg struct jmsg *message = jmsg_decode(frames->items, frames->count, self->key, &ignored);
    if (!message)
        return 0;
    auto_free char *key = route_key(channel, message->header);
    struct buffer *route = xnew(struct buffer);
    buffer_append(route, frames->items[0].data, frames->items[0].size);
    free_route(map_get(&self->routes, key));
    map_put(&self->routes, key, route);
    return gateway_link_send(self->link, channel, message, err);
}

static void to_frontend(struct bridge *self, enum jmsg_channel channel, struct jmsg *message)
{
    auto_free char *key = route_key(channel, message->parent);
    const struct buffer *route = map_get(&self->routes, key);
    struct jmsg_frame first = { message->type, strlen(message->type) };
    if (channel != JMSG_IOPUB && !route)
        return;
    if (channel != JMSG_IOPUB)
        first = (struct jmsg_frame){ route->data, route->size };
    /* A console at its prompt reads nothing, so other callers' output must not wait for it. */
    int flags = route ? 0 : ZMQ_DONTWAIT;
    auto_jmsg_wire struct jmsg_wire wire = { 0 };
    jmsg_encode(message, self->key, &wire);
    if (zmq_send(self->sockets[channel], first.data, first.size, flags | ZMQ_SNDMORE) >= 0)
        send_frames(self->sockets[channel], wire.frames, wire.count, flags);
    self->finished |= channel != JMSG_IOPUB && jmsg_is(message, "shutdown_reply");
}

static int serve_link(struct bridge *self, struct error *err)
{
    int status = 1;
    for (size_t i = 0; i < MESSAGES_PER_TURN && status > 0; i++) {
        auto_jmsg struct jmsg *message = NULL;
        enum jmsg_channel channel;
        status = gateway_link_receive(self->link, &message, &channel, err);
        if (status > 0)
            to_frontend(self, channel, message);
    }
    self->backlog = status > 0;
    return status < 0 ? -1 : 0;
}

static int serve_socket(struct bridge *self, size_t index, struct error *err)
{
    auto_frames struct frames frames = { 0 };
    receive_frames(self->sockets[index], &frames);
    if (index == HEARTBEAT)
        send_frames(self->sockets[index], frames.items, frames.count, ZMQ_DONTWAIT);
    else if (index != JMSG_IOPUB && frames.count > 0)
        return from_frontend(self, (enum jmsg_channel)index, &frames, err);
    return 0;
}

static int serve_signal(struct bridge *self, struct error *err)
{
    struct signalfd_siginfo signal;
    if (read(self->signals, &signal, sizeof(signal)) < 0)
        return error_errno(err, "read a signal");
    self->finished |= signal.ssi_signo != SIGINT;
    auto_jmsg struct jmsg *request = jmsg_new("interrupt_request", "bridge", NULL, NULL);
    return self->finished ? 0 : gateway_link_send(self->link, JMSG_CONTROL, request, err);
}

static int relay(struct bridge *self, struct error *err)
{
    zmq_pollitem_t items[SOCKET_COUNT + 2] = {
        [SOCKET_COUNT] = { .fd = self->signals, .events = ZMQ_POLLIN },
        [SOCKET_COUNT + 1] = { .fd = gateway_link_fd(self->link), .events = ZMQ_POLLIN },
    };
    for (size_t i = 0; i < SOCKET_COUNT; i++)
        items[i] = (zmq_pollitem_t){ .socket = self->sockets[i], .events = ZMQ_POLLIN };
    /* Jupyter sets this for a kernel that should not outlive it. */
    pid_t parent = getenv("JPY_PARENT_PID") ? getppid() : 0;
    self->backlog = true;
    while (!self->finished && (!parent || getppid() == parent)) {
        if (zmq_poll(items, COUNT_OF(items), self->backlog ? 0 : PARENT_CHECK_MS) < 0 && errno != EINTR)
            return error_errno(err, "wait for messages");
        for (size_t i = 0; i < SOCKET_COUNT; i++)
            if (items[i].revents && serve_socket(self, i, err) < 0)
                return -1;
        if ((items[SOCKET_COUNT].revents && serve_signal(self, err) < 0) || serve_link(self, err) < 0)
            return -1;
    }
    return 0;
}

static void set_option(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof(value));
}

static int bind_socket(struct bridge *self, size_t index, struct error *err)
{
    const char *transport = json_get_text(self->connection, "transport");
    const char *address = json_get_text(self->connection, "ip");
    long long port = json_get_integer(self->connection, socket_kinds[index].port_key, 0);
    if (!address || port <= 0)
        return error_set(err, ERR_INVALID, "it has no %s", address ? socket_kinds[index].port_key : "ip");
    bool is_ipc = transport && strcmp(transport, "ipc") == 0;
    auto_free char *endpoint = xasprintf(is_ipc ? "ipc://%s-%lld" : "tcp://%s:%lld", address, port);

    void *socket = self->sockets[index] = zmq_socket(self->zmq, socket_kinds[index].type);
    set_option(socket, ZMQ_LINGER, LINGER_MS);
    set_option(socket, ZMQ_SNDTIMEO, SLOW_READER_WAIT_MS);
    set_option(socket, index == JMSG_IOPUB ? ZMQ_XPUB_NODROP : ZMQ_ROUTER_HANDOVER, 1);
    return zmq_bind(socket, endpoint) < 0 ? error_errno(err, "bind %s", endpoint) : 0;
}

static int open_sockets(struct bridge *self, const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read(path, MAX_CONNECTION_FILE_BYTES, &text, err) < 0 ||
        !(self->connection = json_parse_request(buffer_text(&text), text.size, err)))
        return -1;
    const char *scheme = json_get_text(self->connection, "signature_scheme");
    self->key = json_get_text(self->connection, "key");
    if (!self->key || !*self->key || (scheme && strcmp(scheme, "hmac-sha256") != 0))
        return error_set(err, ERR_INVALID, "it needs a key for hmac-sha256, or any local user could run code");
    for (size_t i = 0; i < SOCKET_COUNT; i++)
        if (bind_socket(self, i, err) < 0)
            return -1;
    return 0;
}

int bridge_run(struct gateway_link *link, const char *connection_path, struct error *err)
{
    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGTERM);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    auto_fd int signals = signalfd(-1, &handled, SFD_CLOEXEC);
    if (signals < 0)
        return error_errno(err, "watch for signals");

    struct bridge self = { .link = link, .signals = signals, .zmq = zmq_ctx_new() };
    int status = open_sockets(&self, connection_path, err) < 0 ? error_wrap(err, "connection file %s", connection_path)
                                                               : relay(&self, err);
    for (size_t i = 0; i < SOCKET_COUNT; i++)
        zmq_close(self.sockets[i]);
    zmq_ctx_term(self.zmq);
    map_free(&self.routes, free_route);
    json_decref(self.connection);
    return status;
}
