#include "broker/doors/jupyter/connection.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/access/access.h"
#include "broker/broker.h"
#include "broker/calls/frontend.h"
#include "broker/doors/jupyter/screening.h"

#include <string.h>

#define MAX_MESSAGE_BYTES ((size_t)8 << 20)
#define PARSE_ON_POOL_BYTES 65536
#define MAX_WAITING_WEIGHT ((size_t)32 << 20)
#define MAX_CONNECTIONS_PER_CONTEXT 64
#define MAX_SESSIONS 16
/* How long a prompt, the debugger and the sandbox's idle clock wait for a frontend that has vanished. */
#define ABSENCE_MS 20000

/* Roughly what a parsed message takes, beyond its text. */
#define MESSAGE_WEIGHT 4096
#define VALUE_WEIGHT 128

struct lane_request {
    struct list link;
    struct jmsg *message; /* Screened. */
    bool stops_on_error;
    size_t weight; /* The memory that it holds. */
};

/* One channel's requests, served in order. Only one at a time is with the context, so other callers take turns with a
 * frontend's "run all", and the cells behind a failure can be aborted. */
struct lane {
    struct connection *connection;
    struct list waiting;
    size_t waiting_weight;

    /* The request that has a call, if any. */
    struct chain chain;
    struct frontend_cell current;
    struct jmsg *answered_prompt; /* For an input_reply. */
    bool stops_on_error;
    bool started, replied, idled; /* What the kernel has said of it. */
};

struct connection {
    struct frontend frontend;
    struct chain hold; /* A sandbox with a frontend on it is not idle. */
    /* Each channel has a second lane, for kernel_info_request, so that one can attach while a cell runs. */
    struct lane lanes[2 * JMSG_CHANNEL_COUNT];
    bool parsing;     /* A large message is on the thread pool. */
    char *session_id; /* From the URL, or NULL. */
    struct timer *absence;
};

#define each_lane(lane, connection)                                                                                    \
    for (struct lane *lane = (connection)->lanes; lane < (connection)->lanes + COUNT_OF((connection)->lanes); lane++)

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

/* Frees it once it is detached, its socket is closed and its work is done. */
static void settle(struct connection *self)
{
    if (self->frontend.attachment || self->frontend.outlet.socket || self->parsing)
        return;
    each_lane (lane, self)
        if (lane->chain.call)
            return;
    each_lane (lane, self)
        chain_free(&lane->chain);
    chain_free(&self->hold);
    list_remove(&self->frontend.link);
    hub_unref(&self->frontend.hub);
    json_decref(self->frontend.sessions);
    timer_destroy(&self->absence);
    free(self->session_id);
    free(self);
}

static void advance(struct lane *self);

static struct outlet *outlet_of(const struct lane *self)
{
    return &self->connection->frontend.outlet;
}

static struct hub *hub_of(const struct lane *self)
{
    return self->connection->frontend.hub;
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
    self->connection->frontend.attachment->debugs = true;
    if (strcmp(command, "initialize") == 0 || strcmp(command, "disconnect") == 0)
        hub_of(self)->debugging = strcmp(command, "initialize") == 0;
}

static void on_done(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct lane *self = container_of(chain, struct lane, chain);
    auto_jmsg struct jmsg *request = take_ptr(&self->current.request);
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
    settle(self->connection);
}

/* Steals `code`, which is NULL for an operation that takes none. */
static void start_call(struct lane *self, struct jmsg *request, const char *operation, json_t *code,
                       chain_next_fn *next)
{
    self->current.request = jmsg_ref(request);
    self->started = self->replied = self->idled = false;
    struct call_request call = { .args = json_pack("{so*}", "code", code), .frontend = &self->current };
    chain_start(&self->chain, operation, call, next);
}

static void pass_on(struct lane *self, struct jmsg *request)
{
    note_sent(self, request);
    start_call(self, request, "pass_frontend_message", NULL, on_done);
}

static void on_kernel_described(struct chain *chain, int status, const json_t *kernel, const struct error *err)
{
    struct lane *self = container_of(chain, struct lane, chain);
    const json_t *info = json_object_get(kernel, "kernel_info");
    if (json_is_object(info)) {
        answer(self, self->current.request, offered_kernel_info(info));
        if (strcmp(json_get_text(kernel, "execution_state"), "busy") == 0)
            outlet_status(outlet_of(self), NULL, "busy");
    } else if (!err) {
        auto_jmsg struct jmsg *request = take_ptr(&self->current.request);
        pass_on(self, request);
        return;
    }
    on_done(chain, status, kernel, err);
}

/* An answer that nothing asked for would wait in the kernel for the next prompt, whoever's that is. */
static void answer_prompt(struct lane *self, struct jmsg *request)
{
    struct jmsg *prompt = hub_of(self)->input_request;
    if (!prompt || !frontend_is_addressee(&self->connection->frontend, prompt))
        return;
    self->answered_prompt = jmsg_ref(prompt);
    bool is_secret = json_get_bool(prompt->content, "password");
    start_call(self, request, "send_frontend_message",
               is_secret ? json_string("input_reply (a password)") : screening_code(request), on_done);
}

static void serve(struct lane *self, struct jmsg *request)
{
    enum handling handling = screening_handling(self->current.channel, request);
    if (handling == HANDLE_CELL)
        start_call(self, request, "run_code", screening_code(request), on_done);
    else if (handling == HANDLE_CHECKED && jmsg_is(request, "input_reply"))
        answer_prompt(self, request);
    else if (handling == HANDLE_CHECKED)
        start_call(self, request, "send_frontend_message", screening_code(request), on_done);
    else if (handling == HANDLE_KERNEL_INFO)
        start_call(self, request, "describe_kernel", NULL, on_kernel_described);
    else if (handling == HANDLE_PASS)
        pass_on(self, request);
    else if (handling == HANDLE_INTERRUPT && connections_withdraw_cells(self->connection->frontend.attachment))
        answer(self, request, json_pack("{ss}", "status", "ok"));
    else if (handling == HANDLE_INTERRUPT)
        start_call(self, request, "interrupt_context", NULL, on_done);
    else if (handling == HANDLE_SHUTDOWN && json_get_bool(request->content, "restart"))
        start_call(self, request, "restart_context", NULL, on_done);
    else if (handling == HANDLE_SHUTDOWN) /* The frontend is leaving, and the context is not its to end. */
        answer(self, request, json_pack("{ss sb}", "status", "ok", "restart", false));
    else
        fail(self, request, "Unsupported", "the gateway does not pass on this type of message on this channel");
}

static void advance(struct lane *self)
{
    while (!self->chain.call && !list_empty(&self->waiting)) {
        struct lane_request *next = container_of(self->waiting.next, struct lane_request, link);
        auto_jmsg struct jmsg *request = jmsg_ref(next->message);
        self->stops_on_error = next->stops_on_error;
        remove_waiting(self, next);
        serve(self, request);
    }
}

static void lane_init(struct lane *self, struct connection *connection, enum jmsg_channel channel)
{
    *self = (struct lane){ .connection = connection, .current.channel = channel };
    list_init(&self->waiting);
    chain_branch(&self->chain, &connection->hold);
    self->chain.scope = hub_args(hub_of(self));
}

/* Takes the request, and its message. */
static void lane_push(struct lane *self, struct lane_request *request)
{
    list_append(&self->waiting, &request->link);
    self->waiting_weight += request->weight;
    advance(self);
}

/* Sees each of the kernel's messages before the frontend does. */
static void lane_observe(struct lane *self, const struct jmsg *message)
{
    if (!self->chain.call || strcmp(message->parent_id, self->current.request->id) != 0)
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

static void lane_leave(struct lane *self)
{
    chain_leave(&self->chain);
    jmsg_unref(&self->current.request);
    jmsg_unref(&self->answered_prompt);
}

/* Aborts the lane's cells if none of them is running yet. Returns whether there were any. */
static bool lane_withdraw(struct lane *self)
{
    if (!self->chain.call || self->started || !jmsg_is(self->current.request, "execute_request"))
        return false;
    abort_cell(self, self->current.request);
    lane_leave(self);
    abort_waiting_cells(self);
    advance(self);
    return true;
}

/* Forgets what waits. The current call goes on. */
static void lane_clear(struct lane *self)
{
    list_each (request, &self->waiting, struct lane_request, link)
        remove_waiting(self, request);
}

static void release_kernel(struct connection *self)
{
    self->frontend.is_away = true;
    chain_leave(&self->hold);
    hub_release_kernel(self->frontend.hub);
}

static void on_absence(void *arg)
{
    struct connection *self = arg;
    release_kernel(self);
    settle(self);
}

static void detach(struct frontend *frontend, const char *reason)
{
    struct connection *self = container_of(frontend, struct connection, frontend);
    if (self->frontend.outlet.socket)
        websocket_close(self->frontend.outlet.socket, WEBSOCKET_GOING_AWAY, reason);
    else
        timer_start(self->absence, 0);
    self->frontend.attachment = NULL;
    outlet_stop_keeping(&self->frontend.outlet);
    each_lane (lane, self)
        lane_clear(lane);
    release_kernel(self);
}

static void expel(struct connection *self, enum websocket_close_code code, const char *reason)
{
    outlet_stop_keeping(&self->frontend.outlet);
    if (self->frontend.outlet.socket)
        websocket_close(self->frontend.outlet.socket, code, reason);
    else
        detach(&self->frontend, reason);
}

/* A revoked key's own sandboxes end, but an expired key's do not, and an admin's key may be watching another's. */
static void detach_if_revoked(struct connection *self)
{
    struct error err;
    if (self->frontend.attachment && principal_check_standing(self->frontend.attachment->principal, &err) < 0)
        detach(&self->frontend,
               self->frontend.attachment->principal->revoked ? "the key was revoked" : "the key is no longer valid");
}

static void deliver(struct frontend *frontend, enum jmsg_channel channel, struct jmsg *message)
{
    struct connection *self = container_of(frontend, struct connection, frontend);
    lane_observe(&self->lanes[JMSG_SHELL], message);
    detach_if_revoked(self);
    /* A closed tab never comes back, and must not gather other people's output for ever. */
    if ((channel != JMSG_IOPUB || frontend->is_away) && !frontend_is_addressee(frontend, message))
        return;
    if (jmsg_is(message, "kernel_info_reply")) {
        json_auto_t *info = offered_kernel_info(message->content);
        auto_jmsg struct jmsg *reply = jmsg_from_parts(message->header, message->parent, message->metadata, info);
        outlet_send(&self->frontend.outlet, channel, reply);
    } else {
        outlet_send(&self->frontend.outlet, channel, message);
    }
}

static void remember_session(struct connection *self, const char *session)
{
    if (!session || json_object_get(self->frontend.sessions, session))
        return;
    if (json_object_size(self->frontend.sessions) == MAX_SESSIONS)
        json_object_del(self->frontend.sessions, json_object_iter_key(json_object_iter(self->frontend.sessions)));
    json_object_set_new(self->frontend.sessions, session, json_true());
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
        expel(self, too_large ? WEBSOCKET_TOO_BIG : WEBSOCKET_BAD_DATA, arrival->err.message);
        return;
    }
    bool asks_info = screening_handling(arrival->channel, arrival->request->message) == HANDLE_KERNEL_INFO;
    struct lane *lane = &self->lanes[arrival->channel + (asks_info ? JMSG_CHANNEL_COUNT : 0)];
    remember_session(self, json_get_text(arrival->request->message->header, "session"));
    if (lane->waiting_weight > MAX_WAITING_WEIGHT)
        expel(self, WEBSOCKET_POLICY, "too many requests are waiting for the kernel");
    else
        lane_push(lane, take_ptr(&arrival->request));
}

static void finish_arrival(void *arg)
{
    auto_free struct arrival *arrival = arg;
    struct connection *self = arrival->connection;
    self->parsing = false;
    detach_if_revoked(self);
    if (self->frontend.outlet.socket)
        websocket_set_paused(self->frontend.outlet.socket, false);
    if (self->frontend.attachment)
        admit(self, arrival);
    if (arrival->request)
        jmsg_unref(&arrival->request->message);
    free(arrival->request);
    buffer_free(&arrival->bytes);
    settle(self);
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
        arrival->form = self->frontend.outlet.dialect == DIALECT_V1 ? JMSG_PACKET_V1 : JMSG_PACKET_BINARY;

    if (message->size < PARSE_ON_POOL_BYTES) {
        parse_arrival(arrival);
        finish_arrival(arrival);
    } else {
        self->parsing = true;
        websocket_set_paused(self->frontend.outlet.socket, true);
        pool_run(self->hold.broker->loop, parse_arrival, finish_arrival, arrival);
    }
}

static void on_received(void *arg, uint64_t number)
{
    outlet_confirm(&((struct connection *)arg)->frontend.outlet, number);
}

static void on_closed(void *arg)
{
    struct connection *self = arg;
    struct attachment *attachment = self->frontend.attachment;
    bool has_left = websocket_peer_has_closed(take_ptr(&self->frontend.outlet.socket));
    if (self->frontend.outlet.keeps) {
        timer_start(self->absence, has_left ? 0 : ABSENCE_MS);
        return;
    }
    if (attachment)
        detach(&self->frontend, "");
    if (attachment && attachment->for_one_socket)
        attachment_remove(attachment, "the frontend has detached");
    settle(self);
}

static void abandon(struct frontend *frontend)
{
    struct connection *self = container_of(frontend, struct connection, frontend);
    each_lane (lane, self)
        lane_leave(lane);
    settle(self);
}

bool connections_withdraw_cells(struct attachment *attachment)
{
    bool any = false;
    list_each (connection, &attachment->hub->frontends, struct connection, frontend.link)
        if (connection->frontend.attachment == attachment)
            any |= lane_withdraw(&connection->lanes[JMSG_SHELL]);
    return any;
}

void connections_drop_requests(struct attachment *attachment)
{
    list_each (connection, &attachment->hub->frontends, struct connection, frontend.link)
        if (connection->frontend.attachment == attachment)
            lane_clear(&connection->lanes[JMSG_SHELL]);
    connections_withdraw_cells(attachment);
}

/* The connection that the request comes back to, or NULL. */
static struct connection *find_earlier(const struct attachment *attachment, const struct http_request *request)
{
    const char *session_id = http_query(request, "session_id");
    list_each (connection, &attachment->hub->frontends, struct connection, frontend.link)
        if (session_id && connection->frontend.attachment == attachment && connection->frontend.outlet.keeps &&
            strcmp(connection->session_id, session_id) == 0)
            return connection;
    return NULL;
}

static bool is_unused(struct connection *self)
{
    each_lane (lane, self)
        if (lane->chain.call)
            return false;
    return !self->frontend.outlet.socket && !self->parsing;
}

/* At the limit, the oldest connection that only waits for its frontend makes way. */
static int make_room(struct hub *hub, struct error *err)
{
    size_t count = 0;
    struct connection *unused = NULL;
    list_each (connection, &hub->frontends, struct connection, frontend.link) {
        count++;
        unused = !unused && is_unused(connection) ? connection : unused;
    }
    if (count < MAX_CONNECTIONS_PER_CONTEXT)
        return 0;
    if (!unused)
        return error_set(err, ERR_RATE_LIMITED, "the context has %zu connections, which is the limit", count);
    detach(&unused->frontend, "");
    settle(unused);
    return 0;
}

static enum dialect dialect_of(const struct http_request *request)
{
    const char *agent = http_header(request, "User-Agent");
    if (http_header_has(request, "Sec-WebSocket-Protocol", JMSG_V1_SUBPROTOCOL))
        return DIALECT_V1;
    return agent && strncmp(agent, "Tornado/", strlen("Tornado/")) == 0 ? DIALECT_TEXT_ONLY : DIALECT_JSON;
}

static void on_hold_ended(struct chain *hold, int status, const json_t *reply, const struct error *err)
{
    (void)status, (void)reply, (void)err;
    detach_if_revoked(container_of(hold, struct connection, hold));
}

static struct connection *connection_new(struct attachment *attachment, const char *session_id)
{
    static const struct frontend_hooks hooks = { .deliver = deliver, .detach = detach, .abandon = abandon };
    struct connection *self = xnew(struct connection);
    struct hub *hub = hub_ref(attachment->hub);
    self->frontend =
        (struct frontend){ .hooks = &hooks, .hub = hub, .attachment = attachment, .sessions = json_object() };
    self->session_id = xstrdup(session_id);
    self->absence = timer_new(hub->chain.broker->loop, on_absence, self);
    outlet_init(&self->frontend.outlet, hub->chain.broker->budget,
                session_id && *session_id && !attachment->for_one_socket);
    chain_init(&self->hold, hub->chain.broker, JUPYTER_DOOR, attachment->principal, NULL);
    each_lane (lane, self)
        lane_init(lane, self, (enum jmsg_channel)((lane - self->lanes) % JMSG_CHANNEL_COUNT));
    list_append(&hub->frontends, &self->frontend.link);
    remember_session(self, session_id);
    return self;
}

static void take_socket(struct connection *self, struct http_request *request)
{
    static const struct websocket_hooks hooks = { .message = on_message, .closed = on_closed, .received = on_received };
    /* After a change of network, the frontend knows before we do that its old socket is dead. */
    if (self->frontend.outlet.socket)
        websocket_abandon(&self->frontend.outlet.socket);
    timer_stop(self->absence);
    self->frontend.is_away = false;
    json_t *sandbox_id = json_object_get(self->frontend.hub->chain.scope, "sandbox_id");
    if (!self->hold.call)
        chain_call(&self->hold, "hold_sandbox", json_pack("{sO}", "sandbox_id", sandbox_id), on_hold_ended);

    enum dialect dialect = dialect_of(request);
    struct websocket_options options = {
        .protocol = dialect == DIALECT_V1 ? JMSG_V1_SUBPROTOCOL : NULL,
        .max_message_bytes = MAX_MESSAGE_BYTES,
        .hooks = &hooks,
        .arg = self,
    };
    struct websocket *socket = websocket_accept(self->hold.broker->loop, request, &options);
    websocket_set_paused(socket, self->parsing);
    outlet_connect(&self->frontend.outlet, socket, dialect);
}

int connection_open(struct attachment *attachment, struct http_request *request, struct error *err)
{
    struct connection *earlier = find_earlier(attachment, request);
    if (websocket_check_request(request, err) < 0 || (!earlier && make_room(attachment->hub, err) < 0))
        return -1;
    take_socket(earlier ? earlier : connection_new(attachment, http_query(request, "session_id")), request);
    return 0;
}
