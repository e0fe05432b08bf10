#include "broker/doors/mcp/stdio_door.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/doors/mcp/line_reader.h"
#include "broker/doors/mcp/server.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* With more than this unwritten, no request is read and progress is dropped. */
#define MAX_BACKLOG_BYTES ((size_t)4 << 20)

struct stdio_door {
    struct broker *broker;
    struct mcp_server *server;
    struct mcp_options options;
    struct mcp_screen *screen;
    event_fn *ended;
    void *arg;

    /* A watch is NULL for a plain file, which epoll refuses and which never blocks. */
    struct watch *input, *output;
    struct timer *read_file, *give_up;
    int input_flags, output_flags;
    struct line_reader *reader;
    struct buffer unwritten;
    struct list messages;
    bool input_ended;
    char version[16]; /* What `initialize` agreed on; empty before. */
};

struct message {
    struct list link;
    struct stdio_door *door;
    struct mcp_channel channel;
    json_t *request, *response; /* While it waits to be screened. */
};

static bool is_backed_up(const struct stdio_door *self)
{
    return self->unwritten.size > MAX_BACKLOG_BYTES;
}

static void settle(struct stdio_door *self)
{
    bool reading = !self->input_ended && !is_backed_up(self);
    if (self->input)
        watch_set(self->input, reading ? UV_READABLE : 0);
    else if (reading)
        timer_start(self->read_file, 0);
    if (self->output)
        watch_set(self->output, self->unwritten.size ? UV_WRITABLE : 0);
    if (self->input_ended && list_empty(&self->messages) && self->unwritten.size == 0)
        timer_start(self->give_up, 0);
}

static void flush(void *arg, int events)
{
    (void)events;
    struct stdio_door *self = arg;
    ssize_t size = 0;
    while (self->unwritten.size > 0 && (size = write(STDOUT_FILENO, self->unwritten.data, self->unwritten.size)) > 0)
        buffer_consume(&self->unwritten, (size_t)size);
    if (size < 0 && errno != EAGAIN && errno != EINTR) {
        buffer_free(&self->unwritten);
        self->input_ended = true;
        timer_start(self->give_up, 0);
    }
    settle(self);
}

static void send_line(struct stdio_door *self, const json_t *value)
{
    if (value) {
        json_append(&self->unwritten, value, 0);
        buffer_append_text(&self->unwritten, "\n");
    }
    flush(self, 0);
}

static void notify(struct mcp_channel *channel, const json_t *notification)
{
    struct stdio_door *self = container_of(channel, struct message, channel)->door;
    if (!is_backed_up(self))
        send_line(self, notification);
}

static void answer(struct message *message, const json_t *response)
{
    struct stdio_door *self = message->door;
    list_remove(&message->link);
    free(message);
    send_line(self, response);
}

static void respond(struct mcp_channel *channel, int status, const json_t *response)
{
    (void)status;
    struct message *message = container_of(channel, struct message, channel);
    struct stdio_door *self = message->door;
    const char *agreed = json_get_text(json_object_get(response, "result"), "protocolVersion");
    if (agreed)
        snprintf(self->version, sizeof self->version, "%s", agreed);
    if (self->screen && response) {
        message->response = json_incref((json_t *)response);
        uv_stop(self->broker->loop);
    } else {
        answer(message, response);
    }
}

static void send_refusal(void *arg, const char *line, size_t size)
{
    struct stdio_door *self = arg;
    buffer_append(&self->unwritten, line, size);
    flush(self, 0);
}

static void hand_to_server(struct message *message, json_t *payload)
{
    struct stdio_door *self = message->door;
    struct mcp_client client = {
        .principal = access_local_admin(self->broker->access),
        .options = &self->options,
        .session = "stdio",
        .version = self->version,
        .may_batch = strcmp(self->version, MCP_BATCH_VERSION) == 0,
    };
    mcp_server_receive(self->server, &client, payload, &message->channel);
}

static void take_message(void *arg, json_t *payload, const char *line, size_t size)
{
    (void)line, (void)size;
    struct stdio_door *self = arg;
    struct message *message = xnew(struct message);
    *message = (struct message){ .door = self, .channel = { .notify = notify, .respond = respond } };
    list_append(&self->messages, &message->link);
    if (self->screen) {
        message->request = json_incref(payload);
        uv_stop(self->broker->loop);
    } else {
        hand_to_server(message, payload);
    }
}

static struct message *first_unscreened(const struct stdio_door *self)
{
    list_each (message, &self->messages, struct message, link)
        if (message->request || message->response)
            return message;
    return NULL;
}

void stdio_door_screen(struct stdio_door *self)
{
    for (struct message *message; (message = first_unscreened(self));) {
        json_auto_t *request = take_ptr(&message->request);
        json_auto_t *response = take_ptr(&message->response);
        if (request) {
            self->screen->before_request(self->screen, request);
            hand_to_server(message, request);
        } else {
            self->screen->before_response(self->screen, response);
            answer(message, response);
        }
    }
}

static void read_more(void *arg)
{
    struct stdio_door *self = arg;
    char chunk[1 << 16];
    ssize_t size = read(STDIN_FILENO, chunk, sizeof chunk);
    if (size > 0) {
        line_reader_feed(self->reader, chunk, (size_t)size);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        line_reader_finish(self->reader);
        self->input_ended = true;
        /* The end of a file says nothing about whether anyone waits for the answers. */
        if (self->input)
            timer_start(self->give_up, MCP_LAST_ANSWERS_MS);
    }
    settle(self);
}

static void on_readable(void *arg, int events)
{
    (void)events;
    read_more(arg);
}

static void on_give_up(void *arg)
{
    struct stdio_door *self = arg;
    self->ended(self->arg);
}

static struct watch *watch_unless_file(struct stdio_door *self, int fd, watch_fn *ready)
{
    return uv_guess_handle(fd) == UV_FILE ? NULL : watch_new(self->broker->loop, fd, ready, self);
}

struct stdio_door *stdio_door_new(struct broker *broker, const struct mcp_options *options, struct mcp_screen *screen,
                                  event_fn *ended, void *arg)
{
    static const struct line_reader_hooks hooks = { take_message, send_refusal };
    struct stdio_door *self = xnew(struct stdio_door);
    *self = (struct stdio_door){
        .broker = broker,
        .server = mcp_server_new(broker),
        .options = *options,
        .screen = screen,
        .ended = ended,
        .arg = arg,
        .read_file = timer_new(broker->loop, read_more, self),
        .give_up = timer_new(broker->loop, on_give_up, self),
        .input_flags = fcntl(STDIN_FILENO, F_GETFL),
        .output_flags = fcntl(STDOUT_FILENO, F_GETFL),
        .reader = line_reader_new(&hooks, self),
    };
    list_init(&self->messages);
    self->input = watch_unless_file(self, STDIN_FILENO, on_readable);
    self->output = watch_unless_file(self, STDOUT_FILENO, flush);
    settle(self);
    return self;
}

void stdio_door_destroy(struct stdio_door **self)
{
    auto_free struct stdio_door *door = take_ptr(self);
    if (!door)
        return;
    list_each (message, &door->messages, struct message, link) {
        mcp_channel_leave(&message->channel, true);
        json_decref(message->request);
        json_decref(message->response);
        free(message);
    }
    mcp_server_destroy(&door->server);
    watch_destroy(&door->input);
    watch_destroy(&door->output);
    timer_destroy(&door->read_file);
    timer_destroy(&door->give_up);
    /* A terminal is shared with the shell, which does not expect it to be non-blocking. */
    fcntl(STDIN_FILENO, F_SETFL, door->input_flags);
    fcntl(STDOUT_FILENO, F_SETFL, door->output_flags);
    line_reader_destroy(&door->reader);
    buffer_free(&door->unwritten);
}
