#include "broker/doors/jupyter/lane.h"

#include "base/json.h"
#include "broker/doors/jupyter/connection.h"
#include "broker/doors/jupyter/screening.h"

#include <string.h>

static void advance(struct lane *self);

static struct outlet *outlet_of(const struct lane *self)
{
    return &self->connection->outlet;
}

static struct hub *hub_of(const struct lane *self)
{
    return self->connection->hub;
}

static void remove_waiting(struct lane *self, struct lane_request *request)
{
    self->waiting_weight -= request->weight;
    list_remove(&request->link);
    jmsg_unref(&request->message);
    free(request);
}

static void answer(struct lane *self, const struct jmsg *request, json_t *content)
{
    outlet_answer(outlet_of(self), self->current.channel, request, content);
}

static void abort_cell(struct lane *self, const struct jmsg *request)
{
    answer(self, request, json_pack("{ss}", "status", "aborted"));
}

static void abort_waiting_cells(struct lane *self)
{
    list_each (request, &self->waiting, struct lane_request, link) {
        if (jmsg_is(request->message, "execute_request")) {
            abort_cell(self, request->message);
            remove_waiting(self, request);
        }
    }
}

static void fail(struct lane *self, const struct jmsg *request, const char *name, const char *reason)
{
    if (jmsg_is(request, "input_reply")) {
        outlet_note(outlet_of(self), NULL, reason);
        hub_end_input(hub_of(self));
        return;
    }
    outlet_fail(outlet_of(self), self->current.channel, request, name, reason);
    if (jmsg_is(request, "execute_request") && self->stops_on_error)
        abort_waiting_cells(self);
}

/* Says what the kernel did not, so that the frontend never waits for ever. */
static void finish_cell(struct lane *self, const struct jmsg *request, const json_t *reply)
{
    const json_t *error = json_object_get(reply, "error");
    if (!self->replied && json_is_object(error))
        fail(self, request, json_get_text(error, "name"), json_get_text(error, "value"));
    else if (!self->replied)
        answer(self, request,
               json_pack("{ss sO?}", "status", "ok", "execution_count", json_object_get(reply, "execution_count")));
    else if (!self->idled)
        outlet_status(outlet_of(self), request, "idle");
}

static void note_sent(struct lane *self, const struct jmsg *request)
{
    const char *command = jmsg_is(request, "debug_request") ? json_get_text(request->content, "command") : NULL;
    /* JupyterLab asks every kernel for its debugInfo. */
    if (!command || strcmp(command, "debugInfo") == 0)
        return;
    self->connection->attachment->debugs = true;
    if (strcmp(command, "initialize") == 0 || strcmp(command, "disconnect") == 0)
        hub_of(self)->debugging = strcmp(command, "initialize") == 0;
}

static void on_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct lane *self = container_of(sink, struct lane, sink);
    auto_jmsg struct jmsg *request = take_ptr(&self->current.request);
    self->call = NULL;
    if (err && !self->replied)
        fail(self, request, "Refused", err->message);
    else if (jmsg_is(request, "execute_request"))
        finish_cell(self, request, reply);
    else if (jmsg_is(request, "interrupt_request"))
        answer(self, request, json_pack("{ss}", "status", "ok"));
    else if (jmsg_is(request, "shutdown_request"))
        answer(self, request, json_pack("{ss sb}", "status", "ok", "restart", true));
    else if (jmsg_is(request, "input_reply") && hub_of(self)->input_request == self->answered_prompt)
        jmsg_unref(&hub_of(self)->input_request);
    jmsg_unref(&self->answered_prompt);
    advance(self);
    connection_settle(self->connection);
}

/* Steals `code`, which is NULL for an operation that takes none. */
static void start_call(struct lane *self, struct jmsg *request, const char *operation, json_t *code)
{
    json_auto_t *args = hub_args(hub_of(self));
    json_object_set_new(args, "code", code);
    self->current.request = jmsg_ref(request);
    self->started = self->replied = self->idled = false;
    struct call_request call = {
        .operation = operation_named(operation),
        .principal = self->connection->attachment->principal,
        .args = args,
        .door = JUPYTER_DOOR,
        .frontend = code ? &self->current : NULL,
    };
    self->call = call_start(hub_of(self)->sandbox->broker, &call, &self->sink);
}

static void pass_on(struct lane *self, struct jmsg *request)
{
    struct error err;
    if (context_send(hub_of(self)->context, self->current.channel, request, &err) < 0)
        fail(self, request, "Refused", err.message);
    else
        note_sent(self, request);
}

/* An answer that nothing asked for would wait in the kernel for the next prompt, whoever's that is. */
static void answer_prompt(struct lane *self, struct jmsg *request)
{
    struct jmsg *prompt = hub_of(self)->input_request;
    if (!prompt || !connection_is_addressee(self->connection, prompt))
        return;
    self->answered_prompt = jmsg_ref(prompt);
    bool is_secret = json_get_bool(prompt->content, "password");
    start_call(self, request, "send_frontend_message",
               is_secret ? json_string("input_reply (a password)") : screening_code(request));
}

static void serve(struct lane *self, struct jmsg *request)
{
    enum handling handling = screening_handling(self->current.channel, request);
    if (handling == HANDLE_CELL)
        start_call(self, request, "run_code", screening_code(request));
    else if (handling == HANDLE_CHECKED && jmsg_is(request, "input_reply"))
        answer_prompt(self, request);
    else if (handling == HANDLE_CHECKED)
        start_call(self, request, "send_frontend_message", screening_code(request));
    else if (handling == HANDLE_PASS || handling == HANDLE_KERNEL_INFO)
        pass_on(self, request);
    else if (handling == HANDLE_INTERRUPT && connections_withdraw_cells(self->connection->attachment))
        answer(self, request, json_pack("{ss}", "status", "ok"));
    else if (handling == HANDLE_INTERRUPT)
        start_call(self, request, "interrupt_context", NULL);
    else if (handling == HANDLE_SHUTDOWN && json_get_bool(request->content, "restart"))
        start_call(self, request, "restart_context", NULL);
    else if (handling == HANDLE_SHUTDOWN) /* The frontend is leaving, and the context is not its to end. */
        answer(self, request, json_pack("{ss sb}", "status", "ok", "restart", false));
    else
        fail(self, request, "Unsupported", "the gateway does not pass on this type of message on this channel");
}

static void advance(struct lane *self)
{
    while (!self->call && !list_empty(&self->waiting)) {
        struct lane_request *next = container_of(self->waiting.next, struct lane_request, link);
        auto_jmsg struct jmsg *request = jmsg_ref(next->message);
        self->stops_on_error = next->stops_on_error;
        remove_waiting(self, next);
        serve(self, request);
    }
}

void lane_init(struct lane *self, struct connection *connection, enum jmsg_channel channel)
{
    *self = (struct lane){ .connection = connection, .sink.done = on_done, .current.channel = channel };
    list_init(&self->waiting);
}

void lane_push(struct lane *self, struct lane_request *request)
{
    list_append(&self->waiting, &request->link);
    self->waiting_weight += request->weight;
    advance(self);
}

void lane_observe(struct lane *self, const struct jmsg *message)
{
    if (!self->call || strcmp(message->parent_id, self->current.request->id) != 0)
        return;
    self->started = true;
    self->idled |= jmsg_is_status(message, "idle");
    if (!jmsg_is(message, "execute_reply"))
        return;
    self->replied = true;
    const char *status = json_get_text(message->content, "status");
    if (self->stops_on_error && status && strcmp(status, "error") == 0)
        abort_waiting_cells(self);
}

void lane_leave(struct lane *self)
{
    if (self->call)
        call_leave(take_ptr(&self->call));
    jmsg_unref(&self->current.request);
    jmsg_unref(&self->answered_prompt);
}

bool lane_withdraw(struct lane *self)
{
    if (!self->call || self->started || !jmsg_is(self->current.request, "execute_request"))
        return false;
    abort_cell(self, self->current.request);
    lane_leave(self);
    abort_waiting_cells(self);
    advance(self);
    return true;
}

void lane_clear(struct lane *self)
{
    list_each (request, &self->waiting, struct lane_request, link)
        remove_waiting(self, request);
}
