/* The Model Context Protocol over Streamable HTTP, at /mcp. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/mcp/server.h"
#include "broker/doors/mcp/sessions.h"
#include "broker/doors/visit.h"
#include "broker/http/origin.h"

#include <string.h>

#define EVENT_STREAM_TYPE "text/event-stream"

struct mcp_door {
    struct mcp_server *server;
    struct sessions sessions;
};

struct post {
    struct visit *visit;
    struct mcp_door *door;
    struct mcp_channel channel;
    struct mcp_options options;
    const char *session;
    bool is_plain_stream; /* The reply has begun, as JSON after blank lines. */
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

/* Clients and proxies give up on a request that stays silent. */
static void keep_alive(struct visit *visit)
{
    struct post *self = visit->state;
    if (http_header_has(visit->request, "Accept", EVENT_STREAM_TYPE)) {
        open_stream(visit->request);
        return;
    }
    self->is_plain_stream = true;
    http_stream_begin(visit->request, 200, "application/json", -1);
    http_stream_keep_alive(visit->request, "\n", 1, 0);
}

static void notify(struct mcp_channel *channel, const json_t *notification)
{
    struct http_request *request = container_of(channel, struct post, channel)->visit->request;
    if (!http_header_has(request, "Accept", EVENT_STREAM_TYPE) || http_stream_queued(request) > HTTP_QUEUE_FULL_BYTES)
        return;
    open_stream(request);
    send_event(request, notification);
}

static void respond(struct mcp_channel *channel, int status, const json_t *response)
{
    struct post *self = container_of(channel, struct post, channel);
    struct http_request *request = self->visit->request;
    if (json_object_get(json_object_get(response, "result"), "protocolVersion")) {
        char session[SESSION_ID_SIZE];
        session_make_id(session, self->visit->chain.principal->key_id);
        http_add_header(request, "Mcp-Session-Id", session);
    }
    /* A cancelled request gets a stream that ends with no response in it. */
    if (!response && status == 200)
        open_stream(request);
    if (!http_has_replied(request)) {
        http_reply_json(request, status, response);
        return;
    }
    if (response && self->is_plain_stream)
        http_stream_json_line(request, response);
    else if (response)
        send_event(request, response);
    http_stream_end(request);
}

static bool check_session(struct post *self)
{
    struct http_request *request = self->visit->request;
    const char *session = http_header(request, "Mcp-Session-Id");
    if (!session || session_is_open(&self->door->sessions, session, self->visit->chain.principal->key_id)) {
        self->session = session;
        return true;
    }
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "there is no such session; send initialize again");
    http_refuse(request, &err);
    return false;
}

static void on_json(struct visit *visit)
{
    struct post *self = visit->state;
    json_t *body = visit->body;
    struct mcp_headers headers = {
        .version = http_header(visit->request, "MCP-Protocol-Version"),
        .method = http_header(visit->request, "Mcp-Method"),
        .name = http_header(visit->request, "Mcp-Name"),
    };
    const char *method = json_get_text(body, "method");
    bool starts_afresh = method && strcmp(method, "initialize") == 0;
    if (!mcp_is_modern(body, &headers) && !starts_afresh && !check_session(self))
        return;
    struct mcp_client client = {
        .principal = visit->chain.principal,
        .options = &self->options,
        .session = self->session,
        .headers = &headers,
        .request_id = http_request_id(visit->request),
        .version = headers.version,
        .may_batch = !headers.version || strcmp(headers.version, MCP_BATCH_VERSION) == 0,
    };
    visit_on_long_wait(visit, keep_alive);
    mcp_server_receive(self->door->server, &client, body, &self->channel);
}

/* A client with a session cancels by notification, and a lost connection must not. For others it is the only way. */
static void post_free(void *state)
{
    struct post *self = state;
    mcp_channel_leave(&self->channel, !self->session);
    free(self);
}

static void end_session(struct post *self)
{
    if (!check_session(self))
        return;
    mcp_server_cancel_session(self->door->server, self->session);
    session_end(&self->door->sessions, self->session);
    http_reply_json(self->visit->request, 200, NULL);
}

static bool is_switched_on(const struct http_request *request, const char *name)
{
    const char *value = http_query(request, name);
    return value && strcmp(value, "0") != 0 && strcmp(value, "false") != 0;
}

static int read_options(const struct http_request *request, struct mcp_options *options, struct error *err)
{
    options->structured = is_switched_on(request, "structured");
    options->has_output = is_switched_on(request, "output");
    auto_free char *base_url = http_base_url(request);
    if (base_url && strlen(base_url) < sizeof options->base_url)
        memcpy(options->base_url, base_url, strlen(base_url) + 1);
    return mcp_options_read(options, http_query(request, "tools"), http_query(request, "sandbox"), err);
}

static bool admit(struct visit *visit)
{
    struct post *self = xnew(struct post);
    *self = (struct post){ .visit = visit, .door = visit->shared, .channel = { .notify = notify, .respond = respond } };
    visit->state = self;
    visit->free_state = post_free;
    struct error err;
    if (http_check_host(visit->request, &err) == 0 && read_options(visit->request, &self->options, &err) == 0)
        return visit_authenticate(visit, http_api_key(visit->request));
    visit_refuse(visit, &err);
    return false;
}

static void handle_post(struct visit *visit)
{
    visit_read_json(visit, on_json);
}

static void handle_other(struct visit *visit)
{
    if (http_method_is(visit->request, "DELETE") && http_header(visit->request, "Mcp-Session-Id")) {
        end_session(visit->state);
        return;
    }
    struct error err;
    error_set(&err, ERR_INVALID, "send each message in a POST; this server opens no stream of its own");
    http_add_header(visit->request, "Allow", "POST");
    http_refuse_as(visit->request, 405, &err);
}

static void refuse_route(struct visit *visit)
{
    visit_refuse_with(visit, ERR_NOT_FOUND, "the endpoint is /mcp, with the Streamable HTTP transport");
}

static void *open_door(struct broker *broker)
{
    struct mcp_door *self = xnew(struct mcp_door);
    self->server = mcp_server_new(broker);
    return self;
}

static void close_door(void *shared)
{
    auto_free struct mcp_door *self = shared;
    mcp_server_destroy(&self->server);
}

static const struct route routes[] = { { "POST", "", .handle = handle_post },
                                       { NULL, "", .handle = handle_other },
                                       { 0 } };

const struct door mcp_door = {
    .name = "mcp",
    .prefixes = { "/mcp" },
    .routes = { routes },
    .open = open_door,
    .close = close_door,
    .admit = admit,
    .unrouted = refuse_route,
    .describe_error = describe_error,
};
