/* Calls to a broker inside this process. Its loop runs only while a call is waited for. */
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/calls/call.h"
#include "broker/cli/client/local_broker.h"
#include "broker/cli/client/transport.h"

#include <string.h>

struct local_transport {
    struct transport transport;
    struct local_broker *local, own;
    struct watch *wake;
};

struct local_call {
    struct sink sink;
    struct pending_call *pending;
    uv_loop_t *loop;
    struct call *call;
    bool wants_upload;
    int64_t left_to_upload;
};

static void on_event(struct sink *sink, const json_t *event)
{
    const struct client_call *call = container_of(sink, struct local_call, sink)->pending->call;
    call->event(call->arg, event);
}

static void abandon(struct local_call *self)
{
    if (self->call)
        call_leave(take_ptr(&self->call));
    self->pending->ended = true;
}

static void on_bytes(struct sink *sink, const char *data, size_t size)
{
    struct local_call *self = container_of(sink, struct local_call, sink);
    const struct client_call *call = self->pending->call;
    if (call->bytes(call->arg, data, size, &self->pending->err) < 0)
        abandon(self);
    if (self->pending->ended)
        uv_stop(self->loop);
}

static void on_wants_upload(struct sink *sink)
{
    struct local_call *self = container_of(sink, struct local_call, sink);
    self->wants_upload = true;
    uv_stop(self->loop);
}

static void on_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct local_call *self = container_of(sink, struct local_call, sink);
    self->call = NULL;
    self->pending->ended = true;
    if (err)
        self->pending->err = *err;
    else
        self->pending->reply = reply ? json_deep_copy(reply) : json_object();
    /* Or the loop, having got here from a timer, would go on to wait for input. */
    uv_stop(self->loop);
}

static void begin(struct transport *transport, struct pending_call *pending)
{
    struct broker *broker = container_of(transport, struct local_transport, transport)->local->broker;
    const struct client_call *call = pending->call;
    struct local_call *self = pending->state = xnew(struct local_call);
    *self = (struct local_call){
        .sink = { call->event ? on_event : NULL, call->bytes ? on_bytes : NULL, on_wants_upload, .done = on_done },
        .pending = pending,
        .loop = broker->loop,
        .left_to_upload = call->upload_size,
    };
    json_auto_t *args = call->args ? json_deep_copy(call->args) : json_object();
    struct call_request request = {
        .operation = pending->operation,
        .principal = access_local_admin(broker->access),
        .args = args,
        .door = "cli",
        .uploads = call->uploads,
        .upload_size = call->upload_size,
    };
    uv_update_time(broker->loop);
    self->call = call_start(broker, &request, &self->sink);
}

static void upload_more(struct local_call *self)
{
    if (self->left_to_upload == 0) {
        self->wants_upload = false;
        call_upload_end(self->call);
        return;
    }
    char chunk[1 << 16];
    size_t wanted = self->left_to_upload < (int64_t)sizeof chunk ? (size_t)self->left_to_upload : sizeof chunk;
    ssize_t size = read(self->pending->call->upload_fd, chunk, wanted);
    if (size > 0) {
        self->left_to_upload -= size;
        self->wants_upload = call_upload(self->call, chunk, (size_t)size);
        return;
    }
    error_set(&self->pending->err, ERR_INTERNAL, "read the file: %s", size ? strerror(errno) : "it has shrunk");
    abandon(self);
}

static void only_wake(void *arg, int events)
{
    (void)arg, (void)events;
}

static void advance(struct transport *transport, struct pending_call *pending, int wake_fd)
{
    struct local_transport *self = container_of(transport, struct local_transport, transport);
    struct local_call *call = pending->state;
    if (wake_fd >= 0 && !self->wake) {
        self->wake = watch_new(&self->local->loop, wake_fd, only_wake, NULL);
        watch_set(self->wake, UV_READABLE);
    }
    if (call->wants_upload)
        upload_more(call);
    else
        uv_run(&self->local->loop, UV_RUN_ONCE);
}

static void finish(struct transport *transport, struct pending_call *pending)
{
    (void)transport;
    abandon(pending->state);
    free(pending->state);
}

static void destroy(struct transport *transport)
{
    struct local_transport *self = container_of(transport, struct local_transport, transport);
    watch_destroy(&self->wake);
    if (self->local == &self->own)
        local_broker_close(&self->own);
    free(self);
}

static bool is_broken(const struct transport *transport)
{
    return container_of(transport, struct local_transport, transport)->local->broker->broken;
}

struct transport *local_transport_to(struct local_broker *borrowed)
{
    struct local_transport *self = xnew(struct local_transport);
    self->transport = (struct transport){ begin, advance, finish, destroy, is_broken };
    self->local = borrowed;
    return &self->transport;
}

struct transport *local_transport_new(const struct broker_flags *flags, struct error *err)
{
    struct local_transport *self = container_of(local_transport_to(NULL), struct local_transport, transport);
    self->local = &self->own;
    if (local_broker_open(self->local, BROKER_ONE_OFF, flags, NULL, err) == 0)
        return &self->transport;
    destroy(&self->transport);
    return NULL;
}
