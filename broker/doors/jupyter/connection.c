#include "broker/doors/jupyter/connection.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/access/access.h"
#include "broker/doors/jupyter/screening.h"

#include <string.h>

#define MAX_MESSAGE_BYTES ((size_t)8 << 20)
#define PARSE_ON_POOL_BYTES 65536
#define MAX_WAITING_WEIGHT ((size_t)32 << 20)
#define MAX_CONNECTIONS_PER_CONTEXT 64
#define MAX_SESSIONS 16

/* Roughly what a parsed message takes, beyond its text. */
#define MESSAGE_WEIGHT 4096
#define VALUE_WEIGHT 128

/* One incoming message, from its bytes to a screened request. */
struct arrival {
    struct connection *connection;
    enum jmsg_packet_form form;
    bool must_be_utf8;
    struct buffer bytes;

    enum jmsg_channel channel;
    struct lane_request *request; /* NULL if `err` is set. */
    struct error err;
};

/* Subshells run code beside the queue, so frontends must not learn of them. */
static json_t *offered_kernel_info(const json_t *info)
{
    json_t *offered = json_copy((json_t *)info);
    const json_t *features = json_object_get(info, "supported_features");
    json_auto_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(features); i++) {
        const char *feature = json_string_value(json_array_get(features, i));
        if (feature && strcmp(feature, "kernel subshells") != 0)
            json_array_append(kept, json_array_get(features, i));
    }
    if (features)
        json_object_set(offered, "supported_features", kept);
    return offered;
}

static bool answer_kernel_info(struct connection *self, enum jmsg_channel channel, const struct jmsg *request)
{
    const json_t *info = context_kernel_info(self->hub->context);
    if (!info || screening_handling(channel, request) != HANDLE_KERNEL_INFO)
        return false;
    outlet_answer(&self->outlet, channel, request, offered_kernel_info(info));
    if (context_info(self->hub->context).state == CONTEXT_BUSY)
        outlet_status(&self->outlet, NULL, "busy");
    return true;
}

bool connection_is_addressee(const struct connection *self, const struct jmsg *message)
{
    const char *session = json_get_text(message->parent, "session");
    return self->attachment && session && json_object_get(self->sessions, session);
}

/* A revoked key's own sandboxes end, but an admin's key may be watching someone else's. */
static void detach_if_revoked(struct connection *self)
{
    if (self->attachment && self->attachment->principal->revoked)
        connection_detach(self, "the key was revoked");
}

void connection_deliver(struct connection *self, enum jmsg_channel channel, struct jmsg *message)
{
    lane_observe(&self->lanes[JMSG_SHELL], message);
    detach_if_revoked(self);
    if (channel != JMSG_IOPUB && !connection_is_addressee(self, message))
        return;
    if (jmsg_is(message, "kernel_info_reply")) {
        json_auto_t *info = offered_kernel_info(message->content);
        auto_jmsg struct jmsg *reply = jmsg_from_parts(message->header, message->parent, message->metadata, info);
        outlet_send(&self->outlet, channel, reply);
    } else {
        outlet_send(&self->outlet, channel, message);
    }
}

static void remember_session(struct connection *self, const char *session)
{
    if (!session || json_object_get(self->sessions, session))
        return;
    if (json_object_size(self->sessions) == MAX_SESSIONS)
        json_object_del(self->sessions, json_object_iter_key(json_object_iter(self->sessions)));
    json_object_set_new(self->sessions, session, json_true());
}

static size_t weight_of(const struct buffer *bytes)
{
    size_t values = 0;
    for (size_t i = 0; i < bytes->size; i++)
        values += bytes->data[i] == ',' || bytes->data[i] == '[' || bytes->data[i] == '{';
    return MESSAGE_WEIGHT + 2 * bytes->size + values * VALUE_WEIGHT;
}

static void parse_arrival(void *arg)
{
    struct arrival *self = arg;
    const char *data = buffer_text(&self->bytes);
    if (self->must_be_utf8 && utf8_valid_prefix(data, self->bytes.size) < self->bytes.size) {
        error_set(&self->err, ERR_INVALID, "a text message is not UTF-8");
        return;
    }
    auto_jmsg struct jmsg *sent = jmsg_packet_decode(data, self->bytes.size, self->form, &self->channel, &self->err);
    struct jmsg *clean = sent ? screening_clean(sent, &self->err) : NULL;
    if (!clean)
        return;
    /* Encoding it here spares the loop. */
    jmsg_text(clean, JMSG_CONTENT);
    self->request = xnew(struct lane_request);
    self->request->message = clean;
    self->request->weight = weight_of(&self->bytes);
    self->request->stops_on_error =
        !json_is_false(json_object_get(sent->content, "stop_on_error")) && !json_get_bool(sent->content, "silent");
}

static void admit(struct connection *self, struct arrival *arrival)
{
    if (!arrival->request) {
        bool too_large = arrival->err.kind == ERR_TOO_LARGE;
        websocket_close(self->outlet.socket, too_large ? WEBSOCKET_TOO_BIG : WEBSOCKET_BAD_DATA, arrival->err.message);
        return;
    }
    struct lane *lane = &self->lanes[arrival->channel];
    remember_session(self, json_get_text(arrival->request->message->header, "session"));
    if (lane->waiting_weight > MAX_WAITING_WEIGHT)
        websocket_close(self->outlet.socket, WEBSOCKET_POLICY, "too many requests are waiting for the kernel");
    else if (!answer_kernel_info(self, arrival->channel, arrival->request->message))
        lane_push(lane, take_ptr(&arrival->request));
}

static void finish_arrival(void *arg)
{
    auto_free struct arrival *arrival = arg;
    struct connection *self = arrival->connection;
    self->parsing = false;
    detach_if_revoked(self);
    if (self->attachment) {
        websocket_set_paused(self->outlet.socket, false);
        admit(self, arrival);
    }
    if (arrival->request)
        jmsg_unref(&arrival->request->message);
    free(arrival->request);
    buffer_free(&arrival->bytes);
    connection_settle(self);
}

static void on_message(void *arg, const struct websocket_message *message)
{
    struct connection *self = arg;
    struct arrival *arrival = xnew(struct arrival);
    arrival->connection = self;
    buffer_append(&arrival->bytes, message->data, message->size);
    /* Jupyter Server relays binary messages as text. They start with a zero, which JSON cannot. */
    arrival->must_be_utf8 = message->opcode == WEBSOCKET_TEXT && (message->size == 0 || message->data[0] != '\0');
    if (arrival->must_be_utf8)
        arrival->form = JMSG_PACKET_TEXT;
    else
        arrival->form = self->outlet.dialect == DIALECT_V1 ? JMSG_PACKET_V1 : JMSG_PACKET_BINARY;

    if (message->size < PARSE_ON_POOL_BYTES) {
        parse_arrival(arrival);
        finish_arrival(arrival);
    } else {
        self->parsing = true;
        websocket_set_paused(self->outlet.socket, true);
        pool_run(self->hub->sandbox->broker->loop, parse_arrival, finish_arrival, arrival);
    }
}

void connection_detach(struct connection *self, const char *reason)
{
    if (self->outlet.socket)
        websocket_close(self->outlet.socket, WEBSOCKET_GOING_AWAY, reason);
    self->attachment = NULL;
    for (enum jmsg_channel channel = 0; channel < JMSG_CHANNEL_COUNT; channel++)
        lane_clear(&self->lanes[channel]);
    sandbox_release(&self->held_sandbox);
    hub_release_kernel(self->hub);
}

static void on_closed(void *arg)
{
    struct connection *self = arg;
    struct attachment *attachment = self->attachment;
    self->outlet.socket = NULL;
    if (attachment)
        connection_detach(self, "");
    if (attachment && attachment->for_one_socket)
        attachment_remove(attachment, "the frontend has detached");
    connection_settle(self);
}

void connection_settle(struct connection *self)
{
    if (self->outlet.socket || self->parsing)
        return;
    for (enum jmsg_channel channel = 0; channel < JMSG_CHANNEL_COUNT; channel++)
        if (self->lanes[channel].call)
            return;
    list_remove(&self->link);
    hub_unref(&self->hub);
    json_decref(self->sessions);
    free(self);
}

void connection_abandon(struct connection *self)
{
    for (enum jmsg_channel channel = 0; channel < JMSG_CHANNEL_COUNT; channel++)
        lane_leave(&self->lanes[channel]);
    connection_settle(self);
}

bool connections_withdraw_cells(struct attachment *attachment)
{
    bool any = false;
    list_each (connection, &attachment->hub->connections, struct connection, link)
        if (connection->attachment == attachment)
            any |= lane_withdraw(&connection->lanes[JMSG_SHELL]);
    return any;
}

void connections_drop_requests(struct attachment *attachment)
{
    list_each (connection, &attachment->hub->connections, struct connection, link)
        if (connection->attachment == attachment)
            lane_clear(&connection->lanes[JMSG_SHELL]);
    connections_withdraw_cells(attachment);
}

int connection_check(const struct attachment *attachment, const struct http_request *request, struct error *err)
{
    size_t count = 0;
    list_each (connection, &attachment->hub->connections, struct connection, link)
        count++;
    if (count >= MAX_CONNECTIONS_PER_CONTEXT)
        return error_set(err, ERR_RATE_LIMITED, "the context has %zu connections, which is the limit", count);
    return websocket_check_request(request, err);
}

static enum dialect dialect_of(const struct http_request *request)
{
    const char *agent = http_header(request, "User-Agent");
    if (http_header_has(request, "Sec-WebSocket-Protocol", JMSG_V1_SUBPROTOCOL))
        return DIALECT_V1;
    return agent && strncmp(agent, "Tornado/", strlen("Tornado/")) == 0 ? DIALECT_TEXT_ONLY : DIALECT_JSON;
}

void connection_open(struct attachment *attachment, struct http_request *request)
{
    static const struct websocket_hooks hooks = { .message = on_message, .closed = on_closed };
    struct connection *self = xnew(struct connection);
    self->hub = hub_ref(attachment->hub);
    self->attachment = attachment;
    self->held_sandbox = sandbox_hold(self->hub->sandbox);
    self->sessions = json_object();
    self->outlet.dialect = dialect_of(request);
    for (enum jmsg_channel channel = 0; channel < JMSG_CHANNEL_COUNT; channel++)
        lane_init(&self->lanes[channel], self, channel);
    list_append(&self->hub->connections, &self->link);
    remember_session(self, http_query(request, "session_id"));

    struct websocket_options options = {
        .protocol = self->outlet.dialect == DIALECT_V1 ? JMSG_V1_SUBPROTOCOL : NULL,
        .max_message_bytes = MAX_MESSAGE_BYTES,
        .hooks = &hooks,
        .arg = self,
    };
    self->outlet.socket = websocket_accept(self->hub->sandbox->broker->loop, request, &options);
}
