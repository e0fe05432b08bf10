#include "broker/doors/mcp/door.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/exchange.h"
#include "broker/doors/mcp/server.h"
#include "broker/doors/mcp/sessions.h"
#include "broker/http/server.h"

#include <string.h>

#define EVENT_STREAM_TYPE "text/event-stream"

struct mcp_door {
    struct broker *broker;
    struct mcp_server *server;
    struct sessions sessions;
};

struct post {
    struct exchange exchange;
    struct mcp_door *door;
    struct mcp_channel channel;
    struct mcp_options options;
    const char *session;
};

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    enum rpc_code code = err->kind != ERR_INVALID                 ? RPC_REFUSED
                         : strcmp(err->code, "invalid_json") == 0 ? RPC_PARSE_ERROR
                                                                  : RPC_INVALID_REQUEST;
    return rpc_error(NULL, code, "%s", err->message);
}

static void open_stream(struct http_request *request)
{
    static const char comment[] = ":\n\n";
    if (http_has_replied(request))
        return;
    http_stream_begin(request, 200, EVENT_STREAM_TYPE, -1);
    http_stream_keep_alive(request, comment, sizeof comment - 1, 0);
}

static void send_event(struct http_request *request, const json_t *message)
{
    static const char opening[] = "event: message\ndata: ";
    http_stream_write(request, opening, sizeof opening - 1);
    http_stream_json_line(request, message);
    http_stream_write(request, "\n", 1);
}

static void notify(struct mcp_channel *channel, const json_t *notification)
{
    struct http_request *request = container_of(channel, struct post, channel)->exchange.request;
    if (!http_header_has(request, "Accept", EVENT_STREAM_TYPE) || http_stream_queued(request) > HTTP_QUEUE_FULL_BYTES)
        return;
    open_stream(request);
    send_event(request, notification);
}

static void respond(struct mcp_channel *channel, int status, const json_t *response)
{
    struct post *self = container_of(channel, struct post, channel);
    struct http_request *request = self->exchange.request;
    if (json_object_get(json_object_get(response, "result"), "protocolVersion")) {
        char session[SESSION_ID_SIZE];
        session_make_id(session, self->exchange.principal->key_id);
        http_add_header(request, "Mcp-Session-Id", session);
    }
    /* A cancelled request gets a stream that ends with no response in it. */
    if (!response && status == 200)
        open_stream(request);
    if (!http_has_replied(request)) {
        http_reply_json(request, status, response);
        return;
    }
    if (response)
        send_event(request, response);
    http_stream_end(request);
}

static bool check_session(struct post *self)
{
    struct http_request *request = self->exchange.request;
    const char *session = http_header(request, "Mcp-Session-Id");
    if (!session || session_is_open(&self->door->sessions, session, self->exchange.principal->key_id)) {
        self->session = session;
        return true;
    }
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "there is no such session; send initialize again");
    http_refuse(request, &err);
    return false;
}

static void on_json(struct exchange *exchange, json_t *body)
{
    struct post *self = container_of(exchange, struct post, exchange);
    struct mcp_headers headers = {
        .version = http_header(exchange->request, "MCP-Protocol-Version"),
        .method = http_header(exchange->request, "Mcp-Method"),
        .name = http_header(exchange->request, "Mcp-Name"),
    };
    const char *method = json_get_text(body, "method");
    bool starts_afresh = method && strcmp(method, "initialize") == 0;
    if (!mcp_is_modern(body, &headers) && !starts_afresh && !check_session(self))
        return;
    struct mcp_client client = {
        .principal = exchange->principal,
        .options = &self->options,
        .session = self->session,
        .headers = &headers,
        .request_id = http_request_id(exchange->request),
        .may_batch = !headers.version || strcmp(headers.version, MCP_BATCH_VERSION) == 0,
    };
    mcp_server_receive(self->door->server, &client, body, &self->channel);
}

/* A client with a session cancels by notification, and a lost connection must not. For others it is the only way. */
static void release(struct exchange *exchange)
{
    struct post *self = container_of(exchange, struct post, exchange);
    mcp_channel_leave(&self->channel, !self->session);
    free(self);
}

static const struct exchange_hooks hooks = { .json = on_json, .release = release };

static void end_session(struct post *self)
{
    if (!check_session(self))
        return;
    mcp_server_cancel_session(self->door->server, self->session);
    session_end(&self->door->sessions, self->session);
    http_reply_json(self->exchange.request, 200, NULL);
}

static int read_options(const struct http_request *request, struct mcp_options *options, struct error *err)
{
    if (*http_path(request) && strcmp(http_path(request), "/") != 0)
        return error_set(err, ERR_NOT_FOUND, "the endpoint is /mcp, with the Streamable HTTP transport");
    const char *structured = http_query(request, "structured");
    options->structured = structured && strcmp(structured, "0") != 0 && strcmp(structured, "false") != 0;
    return mcp_options_read(options, http_query(request, "tools"), http_query(request, "sandbox"), err);
}

static void handle(void *arg, struct http_request *request)
{
    struct post *self = xnew(struct post);
    self->door = arg;
    self->channel = (struct mcp_channel){ .notify = notify, .respond = respond };
    exchange_begin(&self->exchange, self->door->broker, request, "mcp", &hooks);

    struct error err;
    if (http_check_host(request, &err) < 0 || read_options(request, &self->options, &err) < 0) {
        http_refuse(request, &err);
    } else if (!exchange_authenticate(&self->exchange, http_api_key(request))) {
        return;
    } else if (http_method_is(request, "POST")) {
        http_read_json(request, 0);
    } else if (http_method_is(request, "DELETE") && http_header(request, "Mcp-Session-Id")) {
        end_session(self);
    } else {
        error_set(&err, ERR_INVALID, "send each message in a POST; this server opens no stream of its own");
        http_add_header(request, "Allow", "POST");
        http_refuse_as(request, 405, &err);
    }
}

struct mcp_door *mcp_door_new(struct broker *broker, struct http_server *server)
{
    struct mcp_door *self = xnew(struct mcp_door);
    self->broker = broker;
    self->server = mcp_server_new(broker);
    http_server_mount(server, &(struct http_mount){ "/mcp", handle, self, describe_error });
    return self;
}

void mcp_door_destroy(struct mcp_door **self)
{
    if (*self)
        mcp_server_destroy(&(*self)->server);
    free(take_ptr(self));
}
