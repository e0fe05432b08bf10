#include "kernel_mgr/context/frontends.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"

#include <string.h>

/* Half of the queue, so that a busy widget leaves room for cells. */
#define MAX_WAITING_REQUESTS 128
#define MAX_HELD_MESSAGES 32
#define MAX_WAITING_BYTES ((size_t)64 << 20)

struct frontends {
    struct turn_queue *queue;
    struct list observers;
    struct list held_messages; /* For control and stdin, until the kernel is ready. */
    size_t held_count;
    struct jmsg *last_request;
    bool spoke_last;
};

struct held_message {
    struct list link;
    enum jmsg_channel channel;
    struct jmsg *message;
};

/* A frontend's request that waits its turn, such as a completion or a widget's update. */
struct queued_request {
    struct turn turn;
    struct frontends *frontends;
    enum jmsg_channel channel;
    struct jmsg *message;
};

struct frontends *frontends_new(struct turn_queue *queue)
{
    struct frontends *self = xnew(struct frontends);
    self->queue = queue;
    list_init(&self->observers);
    list_init(&self->held_messages);
    return self;
}

void frontends_destroy(struct frontends **self)
{
    frontends_tell(*self, CONTEXT_ENDED);
    frontends_flush(*self);
    jmsg_unref(&(*self)->last_request);
    free(take_ptr(self));
}

bool frontends_are_attached(const struct frontends *self)
{
    return !list_empty(&self->observers);
}

void frontends_add(struct frontends *self, struct context_observer *observer)
{
    list_append(&self->observers, &observer->link);
}

void context_unobserve(struct context_observer *observer)
{
    if (observer->link.next)
        list_remove(&observer->link);
}

/* Observers wait in a list of their own, so that a callback may remove any of them. */
static void take_observers(struct frontends *self, struct list *pending)
{
    list_init(pending);
    if (list_empty(&self->observers))
        return;
    list_append(&self->observers, pending);
    list_remove(&self->observers);
}

static struct context_observer *next_observer(struct frontends *self, struct list *pending)
{
    struct context_observer *observer = list_first(pending, struct context_observer, link);
    if (observer) {
        list_remove(&observer->link);
        list_append(&self->observers, &observer->link);
    }
    return observer;
}

void frontends_show(struct frontends *self, enum jmsg_channel channel, struct jmsg *message)
{
    struct list pending;
    take_observers(self, &pending);
    for (struct context_observer *observer; (observer = next_observer(self, &pending));)
        observer->message(observer, channel, message);
}

void frontends_tell(struct frontends *self, enum context_event event)
{
    struct list pending;
    take_observers(self, &pending);
    for (struct context_observer *observer; (observer = next_observer(self, &pending));) {
        if (event == CONTEXT_ENDED)
            list_remove(&observer->link);
        observer->event(observer, event);
    }
}

void frontends_show_text(struct frontends *self, enum output_stream stream, const char *text, size_t size)
{
    if (!frontends_are_attached(self))
        return;
    json_t *content =
        json_pack("{s:s, s:o}", "name", output_stream_name(stream), "text", json_stringn_nocheck(text, size));
    auto_jmsg struct jmsg *message =
        jmsg_new("stream", API_SESSION, self->last_request ? self->last_request->header : NULL, content);
    frontends_show(self, JMSG_IOPUB, message);
}

void frontends_set_speaker(struct frontends *self, struct jmsg *request, bool is_frontend)
{
    jmsg_unref(&self->last_request);
    self->last_request = jmsg_ref(request);
    self->spoke_last = is_frontend;
}

bool frontends_spoke_last(const struct frontends *self)
{
    return self->spoke_last;
}

void frontends_flush(struct frontends *self)
{
    list_each (held, &self->held_messages, struct held_message, link) {
        struct error err;
        bool sent = kernel_send(turn_queue_status(self->queue).kernel, held->channel, held->message, &err) == 0;
        if (!sent)
            log_debug("frontend_message_dropped", "context", turn_queue_config(self->queue)->context_id, "cause",
                      err.message);
        list_remove(&held->link);
        jmsg_unref(&held->message);
        free(held);
    }
    self->held_count = 0;
}

static void begin_request(struct turn *turn)
{
    const struct queued_request *request = container_of(turn, struct queued_request, turn);
    struct jmsg *message = request->message;
    struct error err;
    if (request->channel != JMSG_SHELL) {
        if (kernel_send(turn_kernel(turn), request->channel, message, &err) < 0)
            turn_fail(turn, &err);
        else
            turn_reply(turn, json_object());
    } else if (turn_send(turn, message, &err) < 0) {
        turn_fail(turn, &err);
    } else if (jmsg_is(message, "comm_msg")) {
        /* It runs a widget's callback, whose prints belong to it. */
        frontends_set_speaker(request->frontends, message, true);
    }
}

static void on_request_answered(struct turn *turn)
{
    turn_reply(turn, json_object());
}

static void release_request(struct turn *turn)
{
    jmsg_unref(&container_of(turn, struct queued_request, turn)->message);
}

static const struct turn_type request_type = { .begin = begin_request,
                                               .answered = on_request_answered,
                                               .release = release_request };

static size_t waiting_bytes(const struct frontends *self)
{
    size_t bytes = 0;
    list_each (turn, turn_queue_status(self->queue).waiting_turns, struct turn, link) {
        if (turn->type == &request_type)
            bytes += jmsg_size(container_of(turn, struct queued_request, turn)->message);
    }
    list_each (held, &self->held_messages, struct held_message, link)
        bytes += jmsg_size(held->message);
    return bytes;
}

static bool debugger_waits(const struct frontends *self)
{
    list_each (turn, turn_queue_status(self->queue).waiting_turns, struct turn, link) {
        if (turn->type == &request_type && container_of(turn, struct queued_request, turn)->channel == JMSG_CONTROL)
            return true;
    }
    return false;
}

/* The debugger starts a process as soon as the running cell ends, which that cell's timeout would kill as its own.
 * Its end must not overtake its start. */
static bool takes_a_turn(const struct frontends *self, enum jmsg_channel channel, const struct jmsg *message)
{
    const char *command = jmsg_is(message, "debug_request") ? json_get_text(message->content, "command") : NULL;
    if (command && strcmp(command, "disconnect") == 0)
        return debugger_waits(self);
    bool starts_debugger = command && strcmp(command, "initialize") == 0;
    const struct turn *running = turn_queue_status(self->queue).running;
    return channel == JMSG_SHELL || (starts_debugger && running && !running->from_frontend);
}

int frontends_send(struct frontends *self, enum jmsg_channel channel, struct jmsg *message, struct error *err)
{
    if (channel == JMSG_IOPUB || jmsg_is(message, "execute_request"))
        return error_set(err, ERR_INVALID, "a %s cannot be sent on %s", message->type, jmsg_channel_name(channel));
    bool waits = takes_a_turn(self, channel, message);
    struct turn_queue_status status = turn_queue_status(self->queue);
    if (!waits && kernel_is_ready(status.kernel))
        return kernel_send(status.kernel, channel, message, err);
    if (status.waiting >= MAX_WAITING_REQUESTS || self->held_count >= MAX_HELD_MESSAGES ||
        waiting_bytes(self) >= MAX_WAITING_BYTES)
        return error_set(err, ERR_RATE_LIMITED, "too many messages wait for context '%s'",
                         turn_queue_config(self->queue)->context_id);
    if (waits) {
        struct queued_request *request = xnew(struct queued_request);
        *request = (struct queued_request){ .turn = { .type = &request_type, .from_frontend = true },
                                            .frontends = self,
                                            .channel = channel,
                                            .message = jmsg_ref(message) };
        turn_enqueue(self->queue, &request->turn, 0);
        return 0;
    }
    struct held_message *held = xnew(struct held_message);
    *held = (struct held_message){ .channel = channel, .message = jmsg_ref(message) };
    list_append(&self->held_messages, &held->link);
    return self->held_count++ == 0;
}
