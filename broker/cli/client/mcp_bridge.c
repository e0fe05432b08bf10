#include "broker/cli/client/mcp_bridge.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/client/server_request.h"
#include "broker/doors/mcp/line_reader.h"
#include "broker/doors/mcp/protocol.h"
#include "broker/doors/mcp/stdio_door.h"

#include <poll.h>
#include <string.h>

#define WAIT_MS 500

/* No session is used, so closing a request's connection cancels it in either era. */
struct bridge {
    const char *endpoint, *key;
    struct mcp_screen *screen;
    CURLM *group;
    struct list posts;
    char *legacy_version;
    bool output_closed;
};

struct post {
    struct list link;
    struct bridge *bridge;
    struct server_request request;
    json_t *id;
    bool answered;
};

static void send_text(void *arg, const char *line, size_t size)
{
    struct bridge *self = arg;
    self->output_closed |= fd_write_all(STDOUT_FILENO, line, size) < 0;
}

static void send_line(struct bridge *self, const json_t *value)
{
    auto_buffer struct buffer line = { 0 };
    json_append(&line, value, 0);
    buffer_append_text(&line, "\n");
    send_text(self, line.data, line.size);
}

static void pass_back(struct post *self, const char *text, size_t size)
{
    json_auto_t *message = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    if (!json_is_array(message) && !json_object_get(message, "jsonrpc"))
        return;
    const char *agreed = json_get_text(json_object_get(message, "result"), "protocolVersion");
    if (agreed) {
        free(self->bridge->legacy_version);
        self->bridge->legacy_version = xstrdup(agreed);
    }
    /* A refusal that came before the body was read, such as of the key, has no id. */
    if (json_object_get(message, "error") && self->id)
        json_object_set(message, "id", self->id);
    self->answered |= !json_object_get(message, "method");
    if (self->bridge->screen)
        self->bridge->screen->before_response(self->bridge->screen, message);
    send_line(self->bridge, message);
}

static void take_event_line(void *arg, const char *line, size_t size)
{
    static const char field[] = "data:";
    if (strncmp(line, field, strlen(field)) == 0)
        pass_back(arg, line + strlen(field), size - strlen(field));
}

static size_t receive(char *data, size_t one, size_t size, void *arg)
{
    (void)one;
    struct post *self = arg;
    if (server_request_type_is(&self->request, "text/event-stream"))
        lines_feed(&self->request.lines, data, size, take_event_line, self);
    else
        buffer_append(&self->request.received, data, size);
    return size;
}

static void post_destroy(struct post *self)
{
    list_remove(&self->link);
    server_request_free(&self->request);
    json_decref(self->id);
    free(self);
}

static void on_ended(void *arg, CURLcode code)
{
    struct post *self = arg;
    pass_back(self, buffer_text(&self->request.received), self->request.received.size);
    if (!self->answered && self->id) {
        struct error err;
        if (code != CURLE_OK)
            server_request_failure(&self->request, self->bridge->endpoint, code, &err);
        else
            error_set(&err, ERR_UNAVAILABLE, "the server at %s answered with status %d and no MCP response",
                      self->bridge->endpoint, server_request_status(&self->request));
        json_auto_t *failure = rpc_error(self->id, RPC_INTERNAL_ERROR, "%s", err.message);
        send_line(self->bridge, failure);
    }
    post_destroy(self);
}

static void forward(struct bridge *self, const json_t *message, const char *line, size_t size)
{
    struct post *post = xnew(struct post);
    post->bridge = self;
    post->id = rpc_is_id(json_object_get(message, "id")) ? json_incref(json_object_get(message, "id")) : NULL;
    list_append(&self->posts, &post->link);

    struct server_request *request = &post->request;
    const char *modern_version = mcp_modern_version(message);
    server_request_init(request, self->endpoint, self->key, receive, post);
    server_request_add_header(request, "Accept", "application/json, text/event-stream");
    server_request_add_header(request, "MCP-Protocol-Version", modern_version ? modern_version : self->legacy_version);
    server_request_add_header(request, "Mcp-Method", json_get_text(message, "method"));
    server_request_add_header(request, "Mcp-Name", mcp_name_of(message));
    server_request_set_json(request, line, size);
    server_request_start(request, self->group);
}

static void take_message(void *arg, json_t *message, const char *line, size_t size)
{
    struct bridge *self = arg;
    const char *method = json_get_text(message, "method");
    if (method && strcmp(method, "notifications/cancelled") == 0) {
        const json_t *unwanted = json_object_get(json_object_get(message, "params"), "requestId");
        list_each (post, &self->posts, struct post, link)
            if (json_equal(post->id, unwanted))
                post_destroy(post);
    } else {
        if (self->screen)
            self->screen->before_request(self->screen, message);
        forward(self, message, line, size);
    }
}

/* Returns false at the end of the input. */
static bool read_more(struct line_reader *reader)
{
    if (poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, 0) <= 0)
        return true;
    char chunk[1 << 16];
    ssize_t size = read(STDIN_FILENO, chunk, sizeof chunk);
    if (size > 0)
        line_reader_feed(reader, chunk, (size_t)size);
    else
        line_reader_finish(reader);
    return size > 0;
}

void mcp_bridge_run(const char *endpoint, const char *key, struct mcp_screen *screen)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct bridge self = { .endpoint = endpoint, .key = key, .screen = screen, .group = curl_multi_init() };
    list_init(&self.posts);
    static const struct line_reader_hooks hooks = { take_message, send_text };
    struct line_reader *reader = line_reader_new(&hooks, &self);
    while (!self.output_closed && read_more(reader)) {
        server_requests_advance(self.group, on_ended);
        server_requests_wait(self.group, STDIN_FILENO, INT_MAX);
    }
    bool from_file = uv_guess_handle(STDIN_FILENO) == UV_FILE;
    uint64_t deadline_ms = from_file ? UINT64_MAX : clock_monotonic_ms() + MCP_LAST_ANSWERS_MS;
    while (!self.output_closed && !list_empty(&self.posts) && clock_monotonic_ms() < deadline_ms)
        if (server_requests_advance(self.group, on_ended) == 0)
            server_requests_wait(self.group, -1, WAIT_MS);

    list_each (post, &self.posts, struct post, link)
        post_destroy(post);
    line_reader_destroy(&reader);
    free(self.legacy_version);
    curl_multi_cleanup(self.group);
    curl_global_cleanup();
}
