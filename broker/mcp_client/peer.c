#include "broker/mcp_client/peer.h"

#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/mcp_client/link.h"

#include <stdio.h>
#include <string.h>

#define PROTOCOL_VERSION "2025-11-25"
/* Enough for npx to fetch a package. */
#define START_TIMEOUT_MS 120000
#define PING_TIMEOUT_MS 3000
#define METHOD_NOT_FOUND (-32601)

/* New requests wait in all but READY. */
enum state { STOPPED, STARTING, READY, DOUBTED };

struct mcp_peer {
    uv_loop_t *loop;
    char *name;
    json_t *settings;
    enum state state;
    struct mcp_inbox *inbox;
    struct mcp_link *link;
    struct list requests;
    json_int_t last_id;
    json_int_t own_id; /* Of the `initialize` or `ping` that the state waits for. */
    struct timer *own_deadline;
};

struct mcp_request {
    struct list link;
    struct mcp_peer *server;
    json_t *message;
    bool is_sent, was_turned_away;
    uint64_t timeout_ms;
    struct timer *deadline;
    mcp_answer_fn *done;
    void *arg;
};

static void advance(struct mcp_peer *self);

static json_int_t id_of(const struct mcp_request *request)
{
    return json_get_integer(request->message, "id", 0);
}

static void send_and_release(struct mcp_peer *self, json_t *message)
{
    json_object_set_new(message, "jsonrpc", json_string("2.0"));
    self->link->send(self->link, message);
    json_decref(message);
}

static void await_own(struct mcp_peer *self, enum state state, const char *method, json_t *params, uint64_t timeout_ms)
{
    self->state = state;
    self->own_id = ++self->last_id;
    timer_start(self->own_deadline, timeout_ms);
    send_and_release(self, json_pack("{sI ss so}", "id", self->own_id, "method", method, "params", params));
}

/* Requests */

static void request_free(struct mcp_request *request)
{
    list_remove(&request->link);
    timer_destroy(&request->deadline);
    json_decref(request->message);
    free(request);
}

static void finish(struct mcp_request *request, json_t *result, const struct error *err)
{
    mcp_answer_fn *done = request->done;
    void *arg = request->arg;
    request_free(request);
    done(arg, result, err);
}

static void fail(struct mcp_request *request, const char *why)
{
    struct error err;
    error_set_code(&err, ERR_UNAVAILABLE, "mcp_server_failed", "the MCP server %s failed: %s", request->server->name,
                   why);
    finish(request, NULL, &err);
}

static void withdraw(struct mcp_request *request)
{
    struct mcp_peer *self = request->server;
    if (!request->is_sent)
        return;
    if (self->link->forget)
        self->link->forget(self->link, id_of(request));
    send_and_release(
        self, json_pack("{ss s{sI}}", "method", "notifications/cancelled", "params", "requestId", id_of(request)));
    if (self->state == READY)
        await_own(self, DOUBTED, "ping", json_object(), PING_TIMEOUT_MS);
}

static void on_overdue(void *arg)
{
    struct mcp_request *request = arg;
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "tool_timeout", "the MCP server %s gave no answer within %g s",
                   request->server->name, (double)request->timeout_ms / 1000);
    withdraw(request);
    finish(request, NULL, &err);
}

static struct mcp_request *find(const struct mcp_peer *self, json_int_t id)
{
    list_each (request, &self->requests, struct mcp_request, link)
        if (request->is_sent && id_of(request) == id)
            return request;
    return NULL;
}

/* The link */

static void close_link(struct mcp_peer *self)
{
    if (self->link)
        self->link->destroy(self->link);
    self->link = NULL;
    self->own_id = 0;
    self->state = STOPPED;
    timer_stop(self->own_deadline);
    mcp_inbox_destroy(&self->inbox);
}

/* Requests that were never sent get a new server, unless it is the start that has failed. */
static void stop(struct mcp_peer *self, const char *why)
{
    log_warning("mcp_server_stopped", "server", self->name, "cause", why);
    struct list failed;
    list_init(&failed);
    list_each (request, &self->requests, struct mcp_request, link) {
        if (request->is_sent || self->state == STARTING) {
            request->is_sent = false;
            list_remove(&request->link);
            list_append(&failed, &request->link);
        }
    }
    close_link(self);
    for (struct mcp_request *request = NULL; (request = list_first(&failed, struct mcp_request, link));)
        fail(request, why);
    advance(self);
}

static void on_own_overdue(void *arg)
{
    struct mcp_peer *self = arg;
    stop(self, self->state == STARTING ? "it did not start in time" : "it stopped answering, and was ended");
}

static void on_ended(void *arg, json_int_t id, const struct error *why)
{
    struct mcp_peer *self = arg;
    struct mcp_request *request = find(self, id);
    if (request && strcmp(why->code, MCP_SESSION_ENDED) == 0 && !request->was_turned_away) {
        /* It was refused unread, so it may be sent again. */
        request->was_turned_away = true;
        request->is_sent = false;
        stop(self, "it has forgotten the session");
    } else if (request) {
        fail(request, why->message);
    } else if (id == MCP_WHOLE_LINK || id == self->own_id) {
        stop(self, why->message);
    }
}

static const char *error_text(const json_t *message)
{
    const char *text = json_get_text(json_object_get(message, "error"), "message");
    return text ? text : "its answer has no result";
}

static void take_own_answer(struct mcp_peer *self, const json_t *message)
{
    const char *version = json_get_text(json_object_get(message, "result"), "protocolVersion");
    if (self->state == STARTING && !version) {
        stop(self, error_text(message));
        return;
    }
    if (self->state == STARTING) {
        snprintf(self->link->protocol_version, sizeof(self->link->protocol_version), "%.*s",
                 (int)strspn(version, "0123456789-"), version);
        send_and_release(self, json_pack("{ss}", "method", "notifications/initialized"));
    }
    self->own_id = 0;
    self->state = READY;
    timer_stop(self->own_deadline);
    advance(self);
}

static void answer_server(struct mcp_peer *self, json_t *id, const char *method)
{
    send_and_release(self, strcmp(method, "ping") == 0
                               ? json_pack("{sO s{}}", "id", id, "result")
                               : json_pack("{sO s{si ss}}", "id", id, "error", "code", METHOD_NOT_FOUND, "message",
                                           "this client only calls tools"));
}

static void on_message(void *arg, json_t *message)
{
    struct mcp_peer *self = arg;
    json_t *id = json_object_get(message, "id"), *result = json_object_get(message, "result");
    const char *method = json_get_text(message, "method");
    struct mcp_request *request = method ? NULL : find(self, json_integer_value(id));
    if (method && id)
        answer_server(self, id, method);
    else if (request && json_is_object(result))
        finish(request, result, NULL);
    else if (request)
        fail(request, error_text(message));
    else if (!method && self->own_id && json_integer_value(id) == self->own_id)
        take_own_answer(self, message);
}

static void start(struct mcp_peer *self)
{
    static const struct mcp_inbox_events events = { .message = on_message, .ended = on_ended };
    self->inbox = mcp_inbox_new(self->loop, &events, self);
    self->link = json_object_get(self->settings, "url")
                     ? mcp_http_link_new(self->loop, self->settings, self->inbox)
                     : mcp_stdio_link_new(self->loop, self->name, self->settings, self->inbox);
    await_own(self, STARTING, "initialize",
              json_pack("{ss s{} s{ss ss}}", "protocolVersion", PROTOCOL_VERSION, "capabilities", "clientInfo", "name",
                        "cellblock", "version", CELLBLOCK_VERSION),
              START_TIMEOUT_MS);
}

static void advance(struct mcp_peer *self)
{
    if (self->state == STOPPED && !list_empty(&self->requests))
        start(self);
    if (self->state != READY)
        return;
    list_each (request, &self->requests, struct mcp_request, link) {
        if (!request->is_sent)
            send_and_release(self, json_incref(request->message));
        request->is_sent = true;
    }
}

struct mcp_peer *mcp_peer_new(uv_loop_t *loop, const char *name, json_t *settings)
{
    struct mcp_peer *self = xnew(struct mcp_peer);
    *self = (struct mcp_peer){ .loop = loop,
                               .name = xstrdup(name),
                               .settings = json_incref(settings),
                               .own_deadline = timer_new(loop, on_own_overdue, self) };
    list_init(&self->requests);
    return self;
}

void mcp_peer_destroy(struct mcp_peer **pointer)
{
    auto_free struct mcp_peer *self = take_ptr(pointer);
    if (!self)
        return;
    close_link(self);
    timer_destroy(&self->own_deadline);
    json_decref(self->settings);
    free(self->name);
}

const json_t *mcp_peer_settings(const struct mcp_peer *self)
{
    return self->settings;
}

bool mcp_peer_is_idle(const struct mcp_peer *self)
{
    return list_empty(&self->requests);
}

struct mcp_request *mcp_peer_ask(struct mcp_peer *self, const char *method, json_t *params, uint64_t timeout_ms,
                                 mcp_answer_fn *done, void *arg)
{
    struct mcp_request *request = xnew(struct mcp_request);
    *request = (struct mcp_request){
        .server = self,
        .message = json_pack("{sI ss so}", "id", ++self->last_id, "method", method, "params", params),
        .timeout_ms = timeout_ms,
        .deadline = timer_new(self->loop, on_overdue, request),
        .done = done,
        .arg = arg,
    };
    list_append(&self->requests, &request->link);
    timer_start(request->deadline, timeout_ms);
    advance(self);
    return request;
}

void mcp_request_cancel(struct mcp_request **pointer)
{
    struct mcp_request *request = take_ptr(pointer);
    if (!request)
        return;
    withdraw(request);
    request_free(request);
}
