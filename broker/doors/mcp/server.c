#include "broker/doors/mcp/server.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/doors/chain.h"
#include "broker/doors/mcp/resources.h"
#include "broker/doors/mcp/tool_call.h"

#include <string.h>

struct mcp_server {
    struct broker *broker;
    struct list requests;
};

/* One payload, until each of its requests has its answer. */
struct mcp_work {
    struct mcp_server *server;
    struct mcp_channel *channel; /* NULL once it has been left. */
    bool batch;
    int status;
    json_t *responses;
    size_t unfinished;
};

/* A request about tools or resources, in progress. */
struct request {
    struct list link;
    struct mcp_work *work;
    char *session;
    json_t *id;
    bool modern;
    struct tool_call *call;
    struct resource_call *resource_call;
    json_t *uri;
    struct chain chain;
    struct mcp_options options;
};

static void work_step_done(struct mcp_work *self)
{
    if (--self->unfinished > 0)
        return;
    if (self->channel) {
        const json_t *first = json_array_get(self->responses, 0);
        self->channel->work = NULL;
        self->channel->respond(self->channel, self->status, first && self->batch ? self->responses : first);
    }
    json_decref(self->responses);
    free(self);
}

static void work_answer(struct mcp_work *self, int status, json_t *response)
{
    self->status = self->batch ? 200 : status;
    json_array_append_new(self->responses, response);
}

static void request_end(struct request *self)
{
    struct mcp_work *work = self->work;
    tool_call_destroy(&self->call);
    resource_call_destroy(&self->resource_call);
    json_decref(self->uri);
    chain_free(&self->chain);
    list_remove(&self->link);
    json_decref(self->id);
    free(self->session);
    free(self);
    work_step_done(work);
}

static void on_progress(void *arg, const json_t *params)
{
    struct mcp_channel *channel = ((struct request *)arg)->work->channel;
    json_auto_t *notification =
        json_pack("{ss ss sO}", "jsonrpc", "2.0", "method", "notifications/progress", "params", params);
    if (channel)
        channel->notify(channel, notification);
}

static void on_result(void *arg, json_t *result)
{
    struct request *self = arg;
    work_answer(self->work, 200, rpc_result(self->id, result, self->modern));
    request_end(self);
}

static struct request *request_new(struct mcp_work *work, const struct mcp_client *client, const json_t *id,
                                   bool modern)
{
    struct request *self = xnew(struct request);
    *self = (struct request){
        .work = work, .session = xstrdup(client->session), .id = json_incref((json_t *)id), .modern = modern
    };
    list_append(&work->server->requests, &self->link);
    work->unfinished++;
    work->status = 200;
    return self;
}

/* With no sandbox to describe, the tools are still listed: calling one says what is wrong. */
static void on_offer(struct chain *chain, int status, const json_t *offer, const struct error *err)
{
    (void)status, (void)err;
    struct request *self = container_of(chain, struct request, chain);
    on_result(self, mcp_tools_result(mcp_tools_list(&self->options, offer), self->modern));
}

static void start_listing(struct mcp_work *work, const struct mcp_client *client, const json_t *id, bool modern)
{
    struct request *self = request_new(work, client, id, modern);
    self->options = *client->options;
    chain_init(&self->chain, work->server->broker, "mcp", client->principal, client->request_id);
    chain_call(&self->chain, "describe_offer", json_pack("{so}", "sandbox_id", json_text(self->options.sandbox_id)),
               on_offer);
}

static void on_resources(void *arg, json_t *result, const struct error *err)
{
    struct request *self = arg;
    if (!err) {
        on_result(self, mcp_fleeting_result(result, self->modern));
        return;
    }
    bool is_absent = self->uri && (err->kind == ERR_NOT_FOUND || err->kind == ERR_GONE);
    enum rpc_code code = is_absent && !self->modern              ? RPC_NO_SUCH_RESOURCE
                         : is_absent || err->kind == ERR_INVALID ? RPC_INVALID_PARAMS
                                                                 : RPC_REFUSED;
    json_t *response = rpc_error(self->id, code, "%s", err->message);
    if (self->uri)
        json_object_set_new(json_object_get(response, "error"), "data", json_pack("{sO}", "uri", self->uri));
    work_answer(self->work, 200, response);
    request_end(self);
}

static void start_resources(struct mcp_work *work, const struct mcp_client *client, json_t *message, bool modern)
{
    struct request *self = request_new(work, client, json_object_get(message, "id"), modern);
    json_t *params = json_object_get(message, "params");
    chain_init(&self->chain, work->server->broker, "mcp", client->principal, client->request_id);
    if (strcmp(json_get_text(message, "method"), "resources/list") == 0) {
        self->resource_call =
            resource_list_new(&self->chain, client->options, json_object_get(params, "cursor"), on_resources, self);
        return;
    }
    const char *uri = json_get_text(params, "uri");
    self->uri = uri ? json_string(uri) : NULL;
    if (uri && (self->resource_call = resource_read_new(&self->chain, uri, on_resources, self)))
        return;
    struct error err;
    error_set(&err, uri ? ERR_NOT_FOUND : ERR_INVALID, "a resource's `uri` is cellblock://SANDBOX_ID/ABSOLUTE_PATH");
    on_resources(self, NULL, &err);
}

/* Returns an error response, or NULL once the call has started. */
static json_t *start_tool(struct mcp_work *work, const struct mcp_client *client, json_t *message, bool modern)
{
    json_t *id = json_object_get(message, "id");
    json_t *params = json_object_get(message, "params");
    json_t *arguments = json_object_get(params, "arguments");
    const char *name = json_get_text(params, "name");
    if (!name || (arguments && !json_is_object(arguments) && !json_is_null(arguments)))
        return rpc_error(id, RPC_INVALID_PARAMS, "tools/call takes a string `name` and an object of `arguments`");
    struct error err;
    const struct operation *operation = mcp_tool_find(client->options, name, &err);
    if (!operation)
        return rpc_error(id, RPC_INVALID_PARAMS, "%s", err.message);

    struct request *self = request_new(work, client, id, modern);
    json_t *token = json_object_get(json_object_get(params, "_meta"), "progressToken");
    self->options = *client->options;
    self->options.takes_links = modern || mcp_has_resource_links(client->version);
    self->call = tool_call_new(&(struct tool_request){
        .broker = work->server->broker,
        .principal = client->principal,
        .options = &self->options,
        .operation = operation,
        .arguments = json_is_object(arguments) ? arguments : NULL,
        .progress_token = rpc_is_id(token) ? token : NULL,
        .request_id = client->request_id,
        .progress = on_progress,
        .done = on_result,
        .arg = self,
    });
    return NULL;
}

/* A NULL `id` means every request of the session. */
static void cancel(struct mcp_server *self, const char *session, const json_t *id)
{
    list_each (request, &self->requests, struct request, link)
        if (session && request->session && strcmp(request->session, session) == 0 &&
            (!id || json_equal(request->id, id)))
            request_end(request);
}

/* NULL if there is no such method in this era. */
static json_t *plain_result(const char *method, const json_t *params, bool modern)
{
    if (strcmp(method, "resources/templates/list") == 0)
        return mcp_fleeting_result(resource_templates(), modern);
    if (modern)
        return strcmp(method, "server/discover") == 0 ? mcp_discover_result() : NULL;
    if (strcmp(method, "initialize") == 0)
        return mcp_initialize_result(params);
    return strcmp(method, "ping") == 0 ? json_object() : NULL;
}

static void take_request(struct mcp_work *work, const struct mcp_client *client, json_t *message)
{
    const json_t *id = json_object_get(message, "id");
    const char *method = json_get_text(message, "method");
    bool modern = mcp_is_modern(message, client->headers);
    json_t *response = modern ? mcp_check_modern(message, client->headers) : NULL;
    if (response) {
        work_answer(work, 400, response);
        return;
    }
    if (strcmp(method, "tools/call") == 0) {
        if ((response = start_tool(work, client, message, modern)))
            work_answer(work, 200, response);
        return;
    }
    if (strcmp(method, "tools/list") == 0) {
        start_listing(work, client, id, modern);
        return;
    }
    if (strcmp(method, "resources/list") == 0 || strcmp(method, "resources/read") == 0) {
        start_resources(work, client, message, modern);
        return;
    }
    json_t *result = plain_result(method, json_object_get(message, "params"), modern);
    if (result)
        work_answer(work, 200, rpc_result(id, result, modern));
    else /* To a legacy client, a 404 would mean that its session has ended. */
        work_answer(work, modern ? 404 : 200, rpc_error(id, RPC_METHOD_NOT_FOUND, "unknown method %.128s", method));
}

static void take_message(struct mcp_work *work, const struct mcp_client *client, json_t *message)
{
    const json_t *id = json_object_get(message, "id");
    const char *method = json_get_text(message, "method"), *version = json_get_text(message, "jsonrpc");
    if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
        return; /* A response, though we ask nothing. */
    if (!method || !version || strcmp(version, "2.0") != 0 || (id && !rpc_is_id(id))) {
        work_answer(
            work, 400,
            rpc_error(id, RPC_INVALID_REQUEST,
                      "expected an object with jsonrpc \"2.0\", a method, and a string or an integer as any id"));
    } else if (id) {
        take_request(work, client, message);
    } else if (strcmp(method, "notifications/cancelled") == 0) {
        const json_t *unwanted = json_object_get(json_object_get(message, "params"), "requestId");
        if (unwanted)
            cancel(work->server, client->session, unwanted);
    }
}

void mcp_server_receive(struct mcp_server *self, const struct mcp_client *client, json_t *payload,
                        struct mcp_channel *channel)
{
    struct mcp_work *work = channel->work = xnew(struct mcp_work);
    *work = (struct mcp_work){ self, channel, .status = 202, .responses = json_array(), .unfinished = 1 };
    size_t size = json_array_size(payload);
    if (!json_is_array(payload)) {
        take_message(work, client, payload);
    } else if (client->may_batch && size > 0 && size <= MCP_MAX_BATCH_SIZE) {
        work->batch = true;
        for (size_t i = 0; i < size; i++)
            take_message(work, client, json_array_get(payload, i));
    } else {
        work_answer(work, 400,
                    rpc_error(NULL, RPC_INVALID_REQUEST,
                              "a batch needs revision " MCP_BATCH_VERSION " and 1 to %d messages", MCP_MAX_BATCH_SIZE));
    }
    work_step_done(work);
}

void mcp_server_cancel_session(struct mcp_server *self, const char *session)
{
    cancel(self, session, NULL);
}

void mcp_channel_leave(struct mcp_channel *self, bool interrupt)
{
    struct mcp_work *work = take_ptr(&self->work);
    if (!work)
        return;
    work->channel = NULL;
    work->unfinished++;
    list_each (request, &work->server->requests, struct request, link)
        if (interrupt && request->work == work)
            request_end(request);
    work_step_done(work);
}

struct mcp_server *mcp_server_new(struct broker *broker)
{
    struct mcp_server *self = xnew(struct mcp_server);
    self->broker = broker;
    list_init(&self->requests);
    return self;
}

void mcp_server_destroy(struct mcp_server **self)
{
    auto_free struct mcp_server *server = take_ptr(self);
    if (!server)
        return;
    list_each (request, &server->requests, struct request, link)
        request_end(request);
}
