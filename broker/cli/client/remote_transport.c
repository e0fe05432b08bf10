/* Calls to a server, over its REST routes. */
#include "base/clock.h"
#include "base/crypto.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/cli/client/server_request.h"
#include "broker/cli/client/transport.h"
#include "broker/cli/client/waiting.h"
#include "broker/doors/rest/rest_call.h"
#include "broker/doors/rest/routes.h"

#include <limits.h>
#include <string.h>

#define ASK_AFTER_MS 1000

struct remote_transport {
    struct transport transport;
    const char *url, *key;
    CURLM *group;
};

struct remote_call {
    struct remote_transport *transport;
    struct pending_call *pending;
    struct server_request request;
    json_t *last_line; /* Of a stream: the one of type "done". */

    /* While it is silent, the server is asked what it waits for. */
    char request_id[33];
    uint64_t ask_at_ms; /* 0 once it is known to have begun. */
    struct client_call question;
    struct pending_call asking;
    json_t *told;
};

static void take_line(void *arg, const char *text, size_t size)
{
    struct remote_call *self = arg;
    const struct client_call *call = self->pending->call;
    json_auto_t *line = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    const char *type = json_get_text(line, "type");
    if (type && strcmp(type, "done") == 0 && !self->last_line)
        self->last_line = take_ptr(&line);
    else if (type && call->event)
        call->event(call->arg, line);
    if (type && strcmp(type, "keepalive") != 0)
        self->ask_at_ms = 0;
}

static size_t receive(char *data, size_t one, size_t size, void *arg)
{
    (void)one;
    struct remote_call *self = arg;
    const struct client_call *call = self->pending->call;
    if (call->bytes && server_request_type_is(&self->request, "application/octet-stream"))
        return call->bytes(call->arg, data, size, &self->pending->err) < 0 ? 0 : size;
    if (server_request_type_is(&self->request, NDJSON_TYPE))
        lines_feed(&self->request.lines, data, size, take_line, self);
    else
        buffer_append(&self->request.received, data, size);
    return size;
}

static size_t supply(char *out, size_t one, size_t room, void *arg)
{
    (void)one;
    ssize_t size = read(((struct remote_call *)arg)->pending->call->upload_fd, out, room);
    return size > 0 ? (size_t)size : CURL_READFUNC_ABORT;
}

static void note_refusal(struct remote_call *self, int status, const json_t *body)
{
    struct error *err = &self->pending->err;
    enum error_kind kind = ERR_NO_SPACE;
    while (kind > ERR_INTERNAL && error_http_status(&(struct error){ .kind = kind }) != status)
        kind--;
    const char *message = json_get_text(json_object_get(body, "error"), "message");
    if (!message)
        error_set(err, ERR_UNAVAILABLE, "the server at %s answered with status %d, and not as cellblock does",
                  self->transport->url, status);
    else
        error_set(err, kind, "%s%s", message, status == 401 ? " (set CELLBLOCK_API_KEY)" : "");
}

static void read_stream_end(struct remote_call *self)
{
    json_t *line = self->last_line;
    if (!line) {
        error_set(&self->pending->err, ERR_UNAVAILABLE, "the server's reply was cut short");
    } else if (json_get_integer(line, "status", 200) >= 400) {
        note_refusal(self, (int)json_get_integer(line, "status", 0), line);
    } else {
        json_object_del(line, "type");
        self->pending->reply = json_incref(line);
    }
}

static void read_whole_reply(struct remote_call *self)
{
    const struct buffer *text = &self->request.received;
    int status = server_request_status(&self->request);
    bool is_json = server_request_type_is(&self->request, "application/json");
    json_auto_t *body = is_json ? json_loadb(buffer_text(text), text->size, JSON_ALLOW_NUL, NULL) : NULL;
    if (status >= 300 || (is_json && !json_is_object(body)) || server_request_type_is(&self->request, "text/html"))
        note_refusal(self, status, body);
    else if (body)
        self->pending->reply = take_ptr(&body);
    else
        self->pending->reply = json_pack("{so*}", "$raw", text->size ? json_bytes(text->data, text->size) : NULL);
}

static void on_ended(void *arg, CURLcode code)
{
    struct remote_call *self = arg;
    self->pending->ended = true;
    if (self->pending->err.kind != ERR_NONE)
        return;
    if (code != CURLE_OK)
        server_request_failure(&self->request, self->transport->url, code, &self->pending->err);
    else if (server_request_type_is(&self->request, NDJSON_TYPE))
        read_stream_end(self);
    else
        read_whole_reply(self);
}

static void append_query(struct buffer *url, json_t *args)
{
    const char *separator = "?", *name;
    json_t *value;
    json_object_foreach (args, name, value) {
        if (json_is_null(value))
            continue;
        auto_buffer struct buffer text = { 0 };
        if (json_is_string(value))
            buffer_append_text(&text, json_string_value(value));
        else
            json_append(&text, value, JSON_ENCODE_ANY);
        buffer_printf(url, "%s%s=", separator, name);
        percent_encode(url, buffer_text(&text), "");
        separator = "&";
    }
}

static void set_body(struct remote_call *self, const json_t *args)
{
    const struct client_call *call = self->pending->call;
    CURL *handle = self->request.handle;
    if (call->uploads) {
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_READFUNCTION, supply);
        curl_easy_setopt(handle, CURLOPT_READDATA, self);
        curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)call->upload_size);
    } else if (route_takes_json(self->pending->operation)) {
        auto_buffer struct buffer text = { 0 };
        json_append(&text, args, 0);
        server_request_set_json(&self->request, text.data, text.size);
    }
}

static int build_url(const struct remote_call *self, json_t *args, struct buffer *url, struct error *err)
{
    const struct operation *operation = self->pending->operation;
    if (!operation->method)
        return error_set(err, ERR_INTERNAL, "%s has no route", operation->name);
    buffer_append_text(url, self->transport->url);
    if (route_fill(operation, args, url, err) < 0)
        return -1;
    if (!route_takes_json(operation))
        append_query(url, args);
    return 0;
}

static void begin(struct transport *transport, struct pending_call *pending)
{
    struct remote_call *self = pending->state = xnew(struct remote_call);
    self->transport = container_of(transport, struct remote_transport, transport);
    self->pending = pending;
    json_auto_t *args = pending->call->args ? json_copy(pending->call->args) : json_object();
    auto_buffer struct buffer url = { 0 };
    if (build_url(self, args, &url, &pending->err) < 0) {
        pending->ended = true;
        return;
    }
    server_request_init(&self->request, url.data, self->transport->key, receive, self);
    curl_easy_setopt(self->request.handle, CURLOPT_CUSTOMREQUEST, pending->operation->method);
    random_hex(self->request_id, sizeof(self->request_id));
    server_request_add_header(&self->request, "X-Request-Id", self->request_id);
    self->ask_at_ms = clock_monotonic_ms() + ASK_AFTER_MS;
    if (pending->call->event) {
        server_request_add_header(&self->request, "Accept", NDJSON_TYPE ", */*");
        server_request_add_header(&self->request, "Prefer", LOSSLESS_PREFERENCE);
    }
    set_body(self, args);
    server_request_start(&self->request, self->transport->group);
}

static void finish(struct transport *transport, struct pending_call *pending)
{
    struct remote_call *self = take_ptr(&pending->state);
    if (self->asking.state)
        finish(transport, &self->asking);
    json_decref(self->asking.reply);
    json_decref(self->question.args);
    json_decref(self->told);
    server_request_free(&self->request);
    json_decref(self->last_line);
    free(self);
}

/* Returns how long there is nothing to do. A failed question, as to an older server, ends the asking. */
static int ask_about_wait(struct remote_call *self)
{
    struct transport *transport = &self->transport->transport;
    uint64_t now_ms = clock_monotonic_ms();
    if (self->asking.state && self->asking.ended) {
        finish(transport, &self->asking);
        json_auto_t *reply = take_ptr(&self->asking.reply);
        json_t *entry = json_array_get(json_object_get(reply, "calls"), 0);
        self->ask_at_ms = entry && self->ask_at_ms ? now_ms + 2 * (uint64_t)ASK_AFTER_MS : 0;
        if (self->ask_at_ms)
            waiting_tell(entry, &self->told);
    }
    if (self->asking.state || !self->ask_at_ms)
        return INT_MAX;
    if (now_ms < self->ask_at_ms)
        return (int)(self->ask_at_ms - now_ms);
    if (!self->question.args)
        self->question.args = json_pack("{ss}", "request_id", self->request_id);
    self->asking = (struct pending_call){ .operation = operation_named("list_waiting"), .call = &self->question };
    begin(transport, &self->asking);
    return 0;
}

static void advance(struct transport *transport, struct pending_call *pending, int wake_fd)
{
    CURLM *group = container_of(transport, struct remote_transport, transport)->group;
    if (server_requests_advance(group, on_ended) == 0)
        server_requests_wait(group, wake_fd, ask_about_wait(pending->state));
}

static void destroy(struct transport *transport)
{
    struct remote_transport *self = container_of(transport, struct remote_transport, transport);
    curl_multi_cleanup(self->group);
    curl_global_cleanup();
    free(self);
}

struct transport *remote_transport_new(const char *url, const char *key)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct remote_transport *self = xnew(struct remote_transport);
    *self = (struct remote_transport){ { begin, advance, finish, destroy, NULL }, url, key, curl_multi_init() };
    return &self->transport;
}
