#include "kernel_mgr/transport/relay.h"

#include "base/crypto.h"
#include "base/events.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CHUNK_BYTES 65536
#define ENDPOINT_SCHEME "ipc://"
#define LISTEN_BACKLOG 8

struct end {
    int fd;
    struct watch *watch;
    struct buffer unsent;
};

enum relay_state { RELAY_GREETING, RELAY_CONNECTED, RELAY_CLOSED };

struct relay {
    uv_loop_t *loop;
    const struct relay_events *events;
    void *arg;
    enum relay_state state;
    bool paused;
    char endpoint[48];
    struct end listener, kernel, zmq;
    struct zmtp_meter meter;
    uint64_t bytes_to_kernel;
};

static void close_end(struct end *end)
{
    watch_destroy(&end->watch);
    fd_close(&end->fd);
    buffer_free(&end->unsent);
}

/* Each end is read only once the other has taken everything, so a slow reader holds back its writer. */
static void update_watches(struct relay *self)
{
    if (self->state == RELAY_CLOSED || !self->kernel.watch || !self->zmq.watch)
        return;
    bool to_kernel = self->kernel.unsent.size > 0, to_zmq = self->zmq.unsent.size > 0;
    watch_set(self->kernel.watch, (to_zmq || self->paused ? 0 : UV_READABLE) | (to_kernel ? UV_WRITABLE : 0));
    watch_set(self->zmq.watch, (to_kernel ? 0 : UV_READABLE) | (to_zmq ? UV_WRITABLE : 0));
}

/* ZeroMQ's end stays open, since libzmq would drop the messages that it has not yet handed over. */
static void finish(struct relay *self, const struct error *err)
{
    self->state = RELAY_CLOSED;
    close_end(&self->kernel);
    watch_set(self->zmq.watch, 0);
    self->events->closed(self->arg, err);
}

static void flush(struct end *end)
{
    if (end->unsent.size == 0)
        return;
    ssize_t sent = send(end->fd, end->unsent.data, end->unsent.size, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* A peer that has gone is noticed by reading from it. */
    if (sent < 0 || (size_t)sent == end->unsent.size)
        buffer_free(&end->unsent);
    else
        buffer_consume(&end->unsent, (size_t)sent);
}

static void after_transfer(struct relay *self)
{
    flush(&self->kernel);
    flush(&self->zmq);
    update_watches(self);
    bool greeted = self->meter.commands > 0 && self->bytes_to_kernel > ZMTP_GREETING_BYTES;
    if (self->state == RELAY_GREETING && greeted) {
        self->state = RELAY_CONNECTED;
        self->events->connected(self->arg);
    }
}

/* Returns the bytes read, which may be none, or -1 once the peer has gone. */
static ssize_t receive(int fd, int events, char chunk[CHUNK_BYTES])
{
    if (!(events & UV_READABLE))
        return 0;
    ssize_t size = recv(fd, chunk, CHUNK_BYTES, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    return size > 0 ? size : -1;
}

static void on_kernel_ready(void *arg, int events)
{
    struct relay *self = arg;
    char chunk[CHUNK_BYTES];
    struct error err;
    ssize_t size = receive(self->kernel.fd, events, chunk);
    if (size < 0)
        finish(self, NULL);
    else if (zmtp_meter_feed(&self->meter, chunk, (size_t)size, &self->zmq.unsent, &err) < 0)
        finish(self, &err);
    else
        after_transfer(self);
}

static void on_zmq_ready(void *arg, int events)
{
    struct relay *self = arg;
    char chunk[CHUNK_BYTES];
    ssize_t size = receive(self->zmq.fd, events, chunk);
    if (size < 0) {
        struct error err;
        error_set(&err, ERR_INVALID, "it broke the ZeroMQ protocol");
        finish(self, &err);
        return;
    }
    if (size > 0)
        buffer_append(&self->kernel.unsent, chunk, (size_t)size);
    self->bytes_to_kernel += (size_t)size;
    after_transfer(self);
}

static bool is_own_process(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid == getpid();
}

static void on_connection(void *arg, int events)
{
    (void)events;
    struct relay *self = arg;
    auto_fd int fd = accept4(self->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        struct error err;
        error_errno(&err, "the broker could not connect");
        close_end(&self->listener);
        self->state = RELAY_CLOSED;
        self->events->closed(self->arg, &err);
        return;
    }
    if (fd < 0 || !is_own_process(fd))
        return;
    close_end(&self->listener);
    self->zmq.fd = take_fd(&fd);
    self->zmq.watch = watch_new(self->loop, self->zmq.fd, on_zmq_ready, self);
    update_watches(self);
}

/* An abstract address needs no folder, and cannot be seen from a sandbox's network namespace. */
static int listen_privately(const char *name, struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t length = strlen(name);
    memcpy(address.sun_path + 1, name, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, LISTEN_BACKLOG) < 0)
        return error_errno(err, "listen for ZeroMQ");
    return take_fd(&fd);
}

struct relay *relay_new(uv_loop_t *loop, const struct zmtp_limits *limits, const struct relay_events *events, void *arg,
                        struct error *err)
{
    char name[33];
    random_hex(name, sizeof name);
    int fd = listen_privately(name, err);
    if (fd < 0)
        return NULL;
    struct relay *self = xnew(struct relay);
    *self = (struct relay){ .loop = loop,
                            .events = events,
                            .arg = arg,
                            .listener = { .fd = fd, .watch = watch_new(loop, fd, on_connection, self) },
                            .kernel.fd = -1,
                            .zmq.fd = -1,
                            .meter.limits = *limits };
    snprintf(self->endpoint, sizeof self->endpoint, ENDPOINT_SCHEME "@%s", name);
    watch_set(self->listener.watch, UV_READABLE);
    return self;
}

void relay_destroy(struct relay **self)
{
    struct relay *relay = take_ptr(self);
    if (!relay)
        return;
    close_end(&relay->listener);
    close_end(&relay->kernel);
    close_end(&relay->zmq);
    free(relay);
}

const char *relay_endpoint(const struct relay *self)
{
    return self->endpoint;
}

void relay_attach(struct relay *self, int fd)
{
    self->kernel.fd = fd;
    self->kernel.watch = watch_new(self->loop, fd, on_kernel_ready, self);
    update_watches(self);
}

void relay_pause(struct relay *self, bool paused)
{
    if (self->paused == paused)
        return;
    self->paused = paused;
    update_watches(self);
}

const struct zmtp_meter *relay_meter(const struct relay *self)
{
    return &self->meter;
}
