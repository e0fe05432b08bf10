#include "broker/tools/tool_line.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/tools/json_schema.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define READ_BYTES ((size_t)64 << 10)
/* Past this, the code is not reading its answers, and loses the line. */
#define MAX_UNSENT_BYTES ((size_t)256 << 20)

struct tool_line {
    uv_loop_t *loop;
    int fd;
    struct watch *watch; /* NULL once destroyed. */
    struct timer *next_turn;
    const struct tool_line_events *events;
    void *arg;
    json_t *schemas; /* By server, then by name. It is replaced, never changed: the pool may be reading it. */
    bool held;
    unsigned jobs; /* On the thread pool. The last to return frees a destroyed line. */

    struct buffer input;
    size_t searched;
    /* The pool's, from start_parsing to on_parsed. */
    struct {
        bool busy;
        size_t size;
        json_t *schemas, *request;
        int64_t id;
        struct error err;
    } parsing;

    json_t *answers; /* Those that wait to be encoded. */
    size_t unsent_weight;
    /* The pool's while `encoding` is set. */
    json_t *encoding;
    struct buffer output;
    size_t sent;
};

static void release_if_unused(struct tool_line *self)
{
    if (self->watch || self->jobs > 0)
        return;
    json_decref(self->schemas);
    json_decref(self->answers);
    buffer_free(&self->input);
    buffer_free(&self->output);
    free(self);
}

static bool has_output(const struct tool_line *self)
{
    return !self->encoding && self->sent < self->output.size;
}

static bool takes_requests(const struct tool_line *self)
{
    return !self->held && !self->parsing.busy && !has_output(self);
}

/* Reading */

static void parse(void *arg)
{
    struct tool_line *self = arg;
    struct error *err = &self->parsing.err;
    *err = (struct error){ 0 };
    /* Read apart from the rest, so that even a request that cannot be parsed gets its error. */
    static const char opening[] = "{\"id\":";
    bool has_id = strncmp(self->input.data, opening, strlen(opening)) == 0;
    self->parsing.id = has_id ? strtoll(self->input.data + strlen(opening), NULL, 10) : -1;
    json_t *request = self->parsing.request = json_parse_request(self->input.data, self->parsing.size, err);
    const char *name = json_get_text(request, "name");
    const json_t *arguments = json_object_get(request, "arguments");
    const char *server = json_get_text(request, "server");
    const json_t *schema =
        name ? json_object_get(json_object_get(self->parsing.schemas, server ? server : ""), name) : NULL;
    if (!request)
        error_wrap(err, "the arguments cannot be sent");
    else if (name && !schema)
        error_set(err, ERR_NOT_FOUND, "this run has no tool named \"%.128s\"", name);
    else if (name && !json_is_object(arguments))
        error_set(err, ERR_INVALID, "the arguments must be an object");
    else if (name && json_schema_check(schema, arguments, "arguments", err) == 0)
        *err = (struct error){ 0 };
    buffer_consume(&self->input, self->parsing.size + 1);
}

static void on_parsed(void *arg)
{
    struct tool_line *self = arg;
    json_auto_t *request = take_ptr(&self->parsing.request);
    json_decref(take_ptr(&self->parsing.schemas));
    self->parsing.busy = false;
    self->searched = 0;
    if (self->watch) {
        timer_start(self->next_turn, 0);
        json_auto_t *refusal = self->parsing.err.kind == ERR_NONE ? NULL : json_text(self->parsing.err.message);
        if (self->parsing.id < 0)
            self->events->closed(self->arg);
        else if (refusal)
            tool_line_refuse(self, self->parsing.id, refusal);
        else
            self->events->request(self->arg, self->parsing.id, request, self->parsing.size);
    }
    self->jobs--;
    release_if_unused(self);
}

static void start_parsing(struct tool_line *self)
{
    const char *start = buffer_text(&self->input);
    const char *end = memchr(start + self->searched, '\n', self->input.size - self->searched);
    self->searched = self->input.size;
    if (!end)
        return;
    self->parsing.busy = true;
    self->parsing.schemas = json_incref(self->schemas);
    self->parsing.size = (size_t)(end - start);
    self->jobs++;
    pool_run(self->loop, parse, on_parsed, self);
}

/* Returns whether the line is still sound. */
static bool receive(struct tool_line *self)
{
    ssize_t size = recv(self->fd, buffer_reserve(&self->input, READ_BYTES), READ_BYTES, 0);
    buffer_resize(&self->input, self->input.size + (size > 0 ? (size_t)size : 0));
    return size < 0 ? errno == EAGAIN : size > 0 && self->input.size <= TOOL_LINE_BYTES + 2 * READ_BYTES;
}

/* Writing */

static void encode(void *arg)
{
    struct tool_line *self = arg;
    for (size_t i = 0; i < json_array_size(self->encoding); i++) {
        json_append(&self->output, json_array_get(self->encoding, i), 0);
        buffer_append(&self->output, "\n", 1);
    }
    json_array_clear(self->encoding);
}

static void on_encoded(void *arg)
{
    struct tool_line *self = arg;
    json_decref(take_ptr(&self->encoding));
    if (self->watch)
        timer_start(self->next_turn, 0);
    self->jobs--;
    release_if_unused(self);
}

static void start_encoding(struct tool_line *self)
{
    self->encoding = self->answers;
    self->answers = json_array();
    self->unsent_weight = 0;
    self->jobs++;
    pool_run(self->loop, encode, on_encoded, self);
}

static bool transmit(struct tool_line *self)
{
    ssize_t size = send(self->fd, self->output.data + self->sent, self->output.size - self->sent, MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN;
    self->sent += (size_t)size;
    if (self->sent == self->output.size) {
        buffer_free(&self->output);
        self->sent = 0;
    }
    return true;
}

static void queue_answer(struct tool_line *self, int64_t id, const char *kind, const json_t *value)
{
    self->unsent_weight += json_weight(value);
    json_array_append_new(self->answers, json_pack("{sI sO?}", "id", (json_int_t)id, kind, value));
    timer_start(self->next_turn, 0);
}

void tool_line_answer(struct tool_line *self, int64_t id, const json_t *result)
{
    queue_answer(self, id, "result", result);
}

void tool_line_refuse(struct tool_line *self, int64_t id, const json_t *message)
{
    queue_answer(self, id, "error", message);
}

/* The line */

static void advance(void *arg)
{
    struct tool_line *self = arg;
    if (has_output(self) && (!transmit(self) || self->unsent_weight > MAX_UNSENT_BYTES)) {
        self->events->closed(self->arg);
        return;
    }
    if (!self->encoding && !has_output(self) && json_array_size(self->answers) > 0)
        start_encoding(self);
    if (takes_requests(self))
        start_parsing(self);
    watch_set(self->watch, (takes_requests(self) ? UV_READABLE : 0) | (has_output(self) ? UV_WRITABLE : 0));
}

static void on_ready(void *arg, int events)
{
    struct tool_line *self = arg;
    bool needs_input = takes_requests(self) && self->searched == self->input.size;
    if (events & UV_READABLE && needs_input && !receive(self))
        self->events->closed(self->arg);
    else
        advance(self);
}

struct tool_line *tool_line_new(uv_loop_t *loop, int fd, const struct tool_line_events *events, void *arg)
{
    struct tool_line *self = xnew(struct tool_line);
    *self = (struct tool_line){ .loop = loop,
                                .fd = fd,
                                .watch = watch_new(loop, fd, on_ready, self),
                                .next_turn = timer_new(loop, advance, self),
                                .events = events,
                                .arg = arg,
                                .schemas = json_object(),
                                .answers = json_array() };
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    watch_set(self->watch, UV_READABLE);
    return self;
}

void tool_line_destroy(struct tool_line **pointer)
{
    struct tool_line *self = take_ptr(pointer);
    if (!self)
        return;
    watch_destroy(&self->watch);
    timer_destroy(&self->next_turn);
    fd_close(&self->fd);
    release_if_unused(self);
}

void tool_line_offer(struct tool_line *self, const char *server, const json_t *tools)
{
    json_auto_t *earlier = self->schemas;
    json_t *by_name = json_object(), *tool = NULL;
    size_t index = 0;
    json_array_foreach (tools, index, tool)
        json_object_set(by_name, json_get_text(tool, "name"), json_object_get(tool, "input_schema"));
    self->schemas = json_copy(earlier);
    json_object_set_new(self->schemas, server, by_name);
}

void tool_line_hold(struct tool_line *self, bool held)
{
    if (self->held != held)
        timer_start(self->next_turn, 0);
    self->held = held;
}
