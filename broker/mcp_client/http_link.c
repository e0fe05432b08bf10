/* http_link.c: an MCP server over Streamable HTTP. Each message is a POST, whose reply is JSON or a stream of events.
 */
#include "broker/mcp_client/link.h"

#include "base/json.h"
#include "base/lines.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/outbound/http_client.h"

#include <string.h>

#define NOTIFICATION_TIMEOUT_MS 10000

struct http_link {
    struct mcp_link link;
    const json_t *settings;
    struct mcp_inbox *inbox;
    struct http_client *client;
    char *session_id;
    struct list exchanges;
    json_t *held; /* While notifications/initialized is on its way: the messages that must not overtake it. */
};

struct exchange {
    struct list link;
    struct http_link *owner;
    struct http_post *post;
    json_int_t id; /* 0 unless it is a request. */
    bool holds_others;
    struct lines lines;
    struct buffer message;
};

static void send_message(struct mcp_link *link, const json_t *message);

static void exchange_free(struct exchange *self)
{
    list_remove(&self->link);
    http_post_destroy(&self->post);
    lines_free(&self->lines);
    buffer_free(&self->message);
    free(self);
}

static void gather(struct exchange *self, const char *data, size_t size)
{
    if (self->message.size <= MCP_MESSAGE_BYTES)
        buffer_append(&self->message, data, size);
}

static void deliver(struct exchange *self)
{
    if (self->message.size > 0)
        mcp_inbox_add(self->owner->inbox, self->message.size <= MCP_MESSAGE_BYTES ? self->message.data : NULL,
                      self->message.size);
    buffer_free(&self->message);
}

/* An event may spread over several lines, and ends at a blank one. */
static void take_event_line(void *arg, const char *line, size_t size)
{
    static const char field[] = "data:";
    struct exchange *self = arg;
    size_t skipped = strlen(field);
    if (!line)
        mcp_inbox_add(self->owner->inbox, NULL, 0);
    else if (size == 0)
        deliver(self);
    else if (size > skipped && memcmp(line, field, skipped) == 0)
        gather(self, line + skipped + (line[skipped] == ' '), size - skipped - (line[skipped] == ' '));
}

static void on_content(void *arg, const char *data, size_t size)
{
    struct exchange *self = arg;
    const char *session_id = http_post_header(self->post, "Mcp-Session-Id");
    if (session_id && !self->owner->session_id)
        self->owner->session_id = xstrdup(session_id);
    const char *type = http_post_header(self->post, "Content-Type");
    if (http_post_status(self->post) != 200)
        return;
    if (type && strcasestr(type, "text/event-stream"))
        lines_feed(&self->lines, data, size, take_event_line, self);
    else
        gather(self, data, size);
}

static void on_done(void *arg, const struct error *failure)
{
    struct exchange *self = arg;
    struct http_link *owner = self->owner;
    long status = http_post_status(self->post);
    struct error why;
    if (failure)
        error_set(&why, ERR_UNAVAILABLE, "%s", failure->message);
    else
        error_set(&why, ERR_UNAVAILABLE, status < 300 ? "it ended its reply with no answer" : "it answered HTTP %ld",
                  status);
    if (!failure)
        deliver(self);
    /* A restarted server has forgotten the session. The protocol says 404; the official servers say 400. */
    bool is_forgotten = owner->session_id && (status == 404 || status == 400);
    if (is_forgotten)
        why.code = MCP_SESSION_ENDED;
    if (self->id)
        mcp_inbox_end(owner->inbox, self->id, &why);
    json_auto_t *held = self->holds_others ? take_ptr(&owner->held) : NULL;
    exchange_free(self);
    for (size_t i = 0; i < json_array_size(held); i++)
        send_message(&owner->link, json_array_get(held, i));
}

static void add_headers(const struct http_link *self, struct strings *out)
{
    const char *name = NULL;
    json_t *value = NULL;
    strings_add(out, "Content-Type: application/json");
    strings_add(out, "Accept: application/json, text/event-stream");
    if (self->session_id)
        strings_addf(out, "Mcp-Session-Id: %s", self->session_id);
    if (*self->link.protocol_version)
        strings_addf(out, "MCP-Protocol-Version: %s", self->link.protocol_version);
    json_object_foreach (json_object_get(self->settings, "headers"), name, value)
        strings_addf(out, "%s: %s", name, json_string_value(value));
}

static void send_message(struct mcp_link *link, const json_t *message)
{
    static const struct http_post_events events = { .content = on_content, .done = on_done };
    struct http_link *self = container_of(link, struct http_link, link);
    if (self->held) {
        json_array_append(self->held, (json_t *)message);
        return;
    }
    const char *method = json_get_text(message, "method");
    auto_strings struct strings headers = { 0 };
    auto_buffer struct buffer body = { 0 };
    add_headers(self, &headers);
    json_append(&body, message, 0);
    struct exchange *exchange = xnew(struct exchange);
    *exchange = (struct exchange){ .owner = self,
                                   .id = method ? json_get_integer(message, "id", 0) : 0,
                                   .holds_others = method && strcmp(method, "notifications/initialized") == 0,
                                   .lines = { .limit = MCP_MESSAGE_BYTES, .keeps_blanks = true } };
    exchange->post = http_post_new(self->client, json_get_text(self->settings, "url"), &headers, body.data, body.size,
                                   exchange->id ? 0 : NOTIFICATION_TIMEOUT_MS, &events, exchange);
    list_append(&self->exchanges, &exchange->link);
    self->held = exchange->holds_others ? json_array() : NULL;
}

static void forget(struct mcp_link *link, json_int_t id)
{
    list_each (exchange, &container_of(link, struct http_link, link)->exchanges, struct exchange, link)
        if (exchange->id == id)
            exchange_free(exchange);
}

static void destroy(struct mcp_link *link)
{
    auto_free struct http_link *self = container_of(link, struct http_link, link);
    list_each (exchange, &self->exchanges, struct exchange, link)
        exchange_free(exchange);
    http_client_destroy(&self->client);
    json_decref(self->held);
    free(self->session_id);
}

struct mcp_link *mcp_http_link_new(uv_loop_t *loop, const json_t *settings, struct mcp_inbox *inbox)
{
    struct http_link *self = xnew(struct http_link);
    *self = (struct http_link){ .link = { .send = send_message, .forget = forget, .destroy = destroy },
                                .settings = settings,
                                .inbox = inbox,
                                .client = http_client_new(loop) };
    list_init(&self->exchanges);
    return &self->link;
}
