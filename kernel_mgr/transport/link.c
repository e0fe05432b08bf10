#include "kernel_mgr/transport/link.h"

#include "base/memory.h"
#include "jmsg/wire.h"
#include "kernel_mgr/kernel/later.h"
#include "kernel_mgr/transport/relay.h"

#include <string.h>
#include <zmq.h>

#define MAX_FRAMES (JMSG_MAX_BUFFERS + 32)
#define MAX_SKIPPED_BYTES ((uint64_t)4 << 30)
#define MAX_UNSENT_MESSAGES 64
#define MAX_UNREAD_MESSAGES 64
#define PARSE_ON_POOL_BYTES 65536
#define MESSAGES_PER_TURN 32
#define BYTES_PER_TURN 131072
/* How long libzmq may take to hand over what a kernel sent before it hung up. */
#define LAST_MESSAGES_MS 500

enum link_state { LINK_OPEN, LINK_HUNG_UP, LINK_CLOSED };

/* One message on its way through jmsg_decode. */
struct parcel {
    struct link *link; /* NULL once that is destroyed. */
    char *key;
    zmq_msg_t **frames; /* Each on its own, since libzmq does not allow them to move. */
    size_t count, bytes;
    struct jmsg *message;
    struct error err;
};

struct link {
    uv_loop_t *loop;
    const struct link_events *events;
    void *arg;
    enum link_state state;
    char *key;
    void *socket;
    struct relay *relay;
    struct watch *watch;
    struct timer *next_turn, *give_up;
    struct parcel *parsing;
    uint64_t received, cuts_reported;
};

static void parcel_free(struct parcel *self)
{
    for (size_t i = 0; i < self->count; i++) {
        zmq_msg_close(self->frames[i]);
        free(self->frames[i]);
    }
    free(self->frames);
    free(self->key);
    jmsg_unref(&self->message);
    free(self);
}

static bool has_message(const struct link *self)
{
    int events = 0;
    size_t size = sizeof events;
    return zmq_getsockopt(self->socket, ZMQ_EVENTS, &events, &size) == 0 && events & ZMQ_POLLIN;
}

/* A message's frames arrive together, so this never waits. */
static struct parcel *receive(struct link *self)
{
    struct parcel *parcel = xnew(struct parcel);
    parcel->link = self;
    parcel->key = xstrdup(self->key);
    for (bool more = true; more;) {
        zmq_msg_t *frame = xnew(zmq_msg_t);
        zmq_msg_init(frame);
        parcel->frames = xrealloc(parcel->frames, (parcel->count + 1) * sizeof(zmq_msg_t *));
        parcel->frames[parcel->count++] = frame;
        more = zmq_msg_recv(frame, self->socket, ZMQ_DONTWAIT) >= 0 && zmq_msg_more(frame);
        parcel->bytes += zmq_msg_size(frame);
    }
    self->received++;
    return parcel;
}

static void parse(void *arg)
{
    struct parcel *parcel = arg;
    auto_free struct jmsg_frame *frames = xcalloc(parcel->count, sizeof *frames);
    for (size_t i = 0; i < parcel->count; i++)
        frames[i] = (struct jmsg_frame){ zmq_msg_data(parcel->frames[i]), zmq_msg_size(parcel->frames[i]) };
    parcel->message = jmsg_decode(frames, parcel->count, parcel->key, &parcel->err);
}

static void deliver(struct link *self, struct parcel *parcel)
{
    const struct zmtp_meter *meter = relay_meter(self->relay);
    if (!parcel->message && meter->cut_messages > self->cuts_reported) {
        self->cuts_reported++;
        error_set(&parcel->err, ERR_TOO_LARGE, "larger than %ju MiB", (uintmax_t)(meter->limits.message_bytes >> 20));
    }
    if (parcel->message)
        self->events->message(self->arg, parcel->message);
    else
        self->events->dropped(self->arg, parcel->err.message);
}

static void report_closed(struct link *self, const struct error *err)
{
    self->state = LINK_CLOSED;
    watch_set(self->watch, 0);
    self->events->closed(self->arg, err);
}

static void pump(void *arg);

static void on_parsed(void *arg)
{
    struct parcel *parcel = arg;
    struct link *self = parcel->link;
    if (self && self->state != LINK_CLOSED) {
        self->parsing = NULL;
        watch_set(self->watch, UV_READABLE);
        timer_start(self->next_turn, 0);
        deliver(self, parcel);
    } else if (self) {
        self->parsing = NULL;
    }
    parcel_free(parcel);
}

static void on_caught_up(struct link *self)
{
    relay_pause(self->relay, false);
    if (self->state != LINK_HUNG_UP)
        return;
    if (self->received >= relay_meter(self->relay)->messages)
        report_closed(self, NULL);
    else
        timer_start(self->give_up, LAST_MESSAGES_MS);
}

/* The relay pauses whenever messages are left waiting, which bounds what libzmq holds. */
static void pump(void *arg)
{
    struct link *self = arg;
    size_t bytes = 0;
    for (int count = 0; self->state != LINK_CLOSED && !self->parsing; count++) {
        if (!has_message(self)) {
            on_caught_up(self);
            return;
        }
        timer_stop(self->give_up);
        if (count == MESSAGES_PER_TURN || bytes >= BYTES_PER_TURN) {
            relay_pause(self->relay, true);
            timer_start(self->next_turn, 0);
            return;
        }
        struct parcel *parcel = receive(self);
        bytes += parcel->bytes;
        if (parcel->bytes > PARSE_ON_POOL_BYTES) {
            self->parsing = parcel;
            relay_pause(self->relay, true);
            watch_set(self->watch, 0);
            pool_run(self->loop, parse, on_parsed, parcel);
            return;
        }
        parse(parcel);
        deliver(self, parcel);
        parcel_free(parcel);
    }
}

static void on_signalled(void *arg, int events)
{
    (void)events;
    pump(arg);
}

static void on_give_up(void *arg)
{
    struct link *self = arg;
    if (self->state == LINK_HUNG_UP)
        report_closed(self, NULL);
}

static void on_relay_connected(void *arg)
{
    struct link *self = arg;
    self->events->connected(self->arg);
}

static void on_relay_closed(void *arg, const struct error *err)
{
    struct link *self = arg;
    if (err) {
        report_closed(self, err);
        return;
    }
    self->state = LINK_HUNG_UP;
    pump(self);
}

static int set_number(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value);
}

static int open_socket(struct link *self, const struct link_config *config, struct error *err)
{
    bool subscribes = config->channel == JMSG_IOPUB;
    void *socket = self->socket = zmq_socket(config->zmq, subscribes ? ZMQ_SUB : ZMQ_DEALER);
    if (!socket)
        return error_errno(err, "make a ZeroMQ socket");
    const char *filter_or_identity = subscribes ? "" : config->identity;
    int fd = -1;
    size_t size = sizeof fd;
    if (set_number(socket, ZMQ_LINGER, 0) < 0 || set_number(socket, ZMQ_RECONNECT_IVL, -1) < 0 ||
        set_number(socket, ZMQ_HANDSHAKE_IVL, 0) < 0 || set_number(socket, ZMQ_SNDHWM, MAX_UNSENT_MESSAGES) < 0 ||
        set_number(socket, ZMQ_RCVHWM, MAX_UNREAD_MESSAGES) < 0 ||
        zmq_setsockopt(socket, subscribes ? ZMQ_SUBSCRIBE : ZMQ_ROUTING_ID, filter_or_identity,
                       strlen(filter_or_identity)) < 0 ||
        zmq_getsockopt(socket, ZMQ_FD, &fd, &size) < 0 || zmq_connect(socket, relay_endpoint(self->relay)) < 0)
        return error_errno(err, "set up a ZeroMQ socket");
    self->watch = watch_new(self->loop, fd, on_signalled, self);
    watch_set(self->watch, UV_READABLE);
    timer_start(self->next_turn, 0);
    return 0;
}

struct link *link_new(const struct link_config *config, const struct link_events *events, void *arg, struct error *err)
{
    static const struct relay_events relay_events = { .connected = on_relay_connected, .closed = on_relay_closed };
    struct zmtp_limits limits = { config->message_bytes, MAX_SKIPPED_BYTES, MAX_FRAMES };
    struct link *self = xnew(struct link);
    *self = (struct link){ .loop = config->loop,
                           .events = events,
                           .arg = arg,
                           .key = xstrdup(config->key),
                           .next_turn = timer_new(config->loop, pump, self),
                           .give_up = timer_new(config->loop, on_give_up, self) };
    self->relay = relay_new(self->loop, &limits, &relay_events, self, err);
    if (!self->relay || open_socket(self, config, err) < 0)
        link_destroy(&self);
    return self;
}

void link_destroy(struct link **self)
{
    struct link *link = take_ptr(self);
    if (!link)
        return;
    link->state = LINK_CLOSED;
    if (link->parsing)
        link->parsing->link = NULL;
    watch_destroy(&link->watch);
    timer_destroy(&link->next_turn);
    timer_destroy(&link->give_up);
    if (link->socket)
        zmq_close(link->socket);
    relay_destroy(&link->relay);
    free(link->key);
    free_later(link->loop, link);
}

void link_attach(struct link *self, int fd)
{
    relay_attach(self->relay, fd);
}

int link_send(struct link *self, struct jmsg *message, struct error *err)
{
    auto_jmsg_wire struct jmsg_wire wire = { 0 };
    jmsg_encode(message, self->key, &wire);
    /* Sending can swallow the wake-up for a message that has arrived. */
    timer_start(self->next_turn, 0);
    for (size_t i = 0; i < wire.count; i++) {
        int flags = ZMQ_DONTWAIT | (i + 1 < wire.count ? ZMQ_SNDMORE : 0);
        if (zmq_send(self->socket, wire.frames[i].data, wire.frames[i].size, flags) < 0)
            return errno == EAGAIN ? error_set(err, ERR_RATE_LIMITED, "the kernel is not reading its messages")
                                   : error_errno(err, "send to the kernel");
    }
    return 0;
}
