/* ports.c: giving a server in a sandbox a URL, and connecting that URL's visitors to it. */
#include "broker/sandboxes/ports.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/principal.h"
#include "broker/calls/handler.h"
#include "broker/calls/port_address.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "sandbox/client/jail.h"

#include <errno.h>

/* A call of connect_port. It lasts as long as the visitor's request, and so keeps the sandbox awake. */
struct connection {
    struct sandbox_observer observer;
    struct call *call;
    struct jail_request *dial;
};

static uint16_t port_of(const struct call *call)
{
    return (uint16_t)json_get_integer(call->args, "port", 0);
}

/* `err` may be NULL. */
static void disconnect(struct connection *self, const struct error *err)
{
    list_remove(&self->observer.link);
    jail_request_cancel(&self->dial);
    if (err)
        call_fail(self->call, err);
    else
        call_reply(self->call, NULL);
    free(self);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        disconnect(container_of(observer, struct connection, observer), &err);
}

static struct connection *next_connection(const struct sandbox *sandbox, const struct connection *after)
{
    struct sandbox_observer *found =
        sandbox_next_observer(sandbox, on_sandbox_changed, after ? &after->observer : NULL);
    return found ? container_of(found, struct connection, observer) : NULL;
}

static void on_visitor_left(struct call *call)
{
    disconnect(call->state, NULL);
}

static void on_dialled(void *arg, int fd, const struct error *failure)
{
    struct connection *self = arg;
    self->dial = NULL;
    if (!failure) {
        call_emit(self->call, json_pack("{ss si}", "type", "connected", "fd", fd));
        fd_close(&fd);
        return;
    }
    struct error err = *failure;
    if (failure->system_errno == ECONNREFUSED)
        error_set_code(&err, ERR_UNAVAILABLE, "port_not_listening",
                       "nothing in the sandbox listens on port %u. Its server may not have started yet, or may have "
                       "ended. One that is not a background task also ends when the sandbox sleeps",
                       port_of(self->call));
    disconnect(self, &err);
}

static int check_room(const struct call *call, struct error *err)
{
    int64_t most = json_get_integer(json_object_get(call->broker->config, "ports"), "max_connections", 0), open = 0;
    for (const struct connection *at = NULL; (at = next_connection(call->sandbox, at));)
        open++;
    if (open < most)
        return 0;
    return error_set(err, ERR_RATE_LIMITED,
                     "the sandbox's ports have %lld requests open, which is ports.max_connections", (long long)most);
}

static void connect_any_port(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_visitor_left };
    struct error err;
    if (ports_check_reachable(port_of(call), &err) < 0 || check_room(call, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    struct connection *self = xnew(struct connection);
    *self = (struct connection){ .observer.changed = on_sandbox_changed, .call = call };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    self->dial = jail_dial_tcp(call->sandbox->jail, port_of(call), on_dialled, self, &err);
    if (!self->dial)
        disconnect(self, &err);
}

/* Ends the call if it is not. */
static bool is_exposed(struct call *call)
{
    if (ports_find(call->sandbox, port_of(call)))
        return true;
    struct error err;
    error_set_code(&err, ERR_NOT_FOUND, "port_not_found", "port %u of sandbox %s is not exposed", port_of(call),
                   call->sandbox->id);
    call_fail(call, &err);
    return false;
}

static void connect_port(struct call *call)
{
    struct error err;
    if (principal_check_standing(call->principal, &err) < 0)
        call_refuse(call, ERR_GONE, "the key that exposed this port is no longer valid");
    else if (is_exposed(call))
        connect_any_port(call);
}

static void turn_visitors_out(const struct call *call, const char *why)
{
    struct error err;
    error_set(&err, ERR_GONE, "port %u %s", port_of(call), why);
    for (struct connection *at = next_connection(call->sandbox, NULL), *next = NULL; at; at = next) {
        next = next_connection(call->sandbox, at);
        if (port_of(at->call) == port_of(call))
            disconnect(at, &err);
    }
}

static char *url_of(const struct call *call, uint16_t port, struct error *err)
{
    const struct broker *broker = call->broker;
    const char *base_url = json_get_text(call->args, "base_url");
    if (!broker->http_url) {
        error_set(err, ERR_UNSUPPORTED, "ports need `cellblock serve` or `cellblock mcp`");
        return NULL;
    }
    if (!base_url || !*base_url)
        base_url = broker->http_url(broker->http_arg, err);
    return base_url ? port_address_url(broker->config, base_url, call->sandbox->id, port, err) : NULL;
}

static json_t *describe(const struct sandbox *sandbox, uint16_t port, const char *url)
{
    const char *token = json_get_text(ports_find(sandbox, port), "token");
    bool is_public = ports_is_public(sandbox, port);
    return json_pack("{si ss so ss sb}", "port", port, "url", url, "link",
                     is_public ? json_textf("%s/", url) : json_textf("%s/?" PORT_TOKEN_PARAMETER "=%s", url, token),
                     "token", token, "public", is_public);
}

static void expose_port(struct call *call)
{
    struct error err;
    uint16_t port = port_of(call);
    bool is_public = json_get_bool(call->args, "public"), was_public = ports_is_public(call->sandbox, port);
    auto_free char *url = url_of(call, port, &err);
    if (!url || ports_expose(call->sandbox, port, is_public, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    if (was_public && !is_public)
        turn_visitors_out(call, "is no longer public");
    call_record_action(call, json_pack("{si sb}", "port", port, "public", is_public));
    call_reply(call, describe(call->sandbox, port, url));
}

static void list_ports(struct call *call)
{
    json_auto_t *ports = json_array();
    const char *name;
    const json_t *exposed;
    json_object_foreach (call->sandbox->record.ports, name, exposed) {
        struct error err;
        uint16_t port = (uint16_t)strtoul(name, NULL, 10);
        auto_free char *url = url_of(call, port, &err);
        if (!url) {
            call_fail(call, &err);
            return;
        }
        json_array_append_new(ports, describe(call->sandbox, port, url));
    }
    call_reply(call, json_pack("{sO}", "ports", ports));
}

static void on_looked(void *arg)
{
    struct call *call = arg;
    auto_free struct notices *unheard = call->state;
    notices_free(unheard);
    json_t *ports = json_array();
    const char *name;
    const json_t *value;
    json_object_foreach (call->sandbox->jail ? call->sandbox->listening : NULL, name, value)
        json_array_append_new(ports, json_integer(strtol(name, NULL, 10)));
    call_reply(call, json_pack("{so}", "ports", ports));
}

static void list_listening_ports(struct call *call)
{
    call->state = xnew(struct notices);
    if (!ports_look(call->sandbox, call->state, on_looked, call))
        on_looked(call);
}

static void close_port(struct call *call)
{
    if (!is_exposed(call))
        return;
    ports_close(call->sandbox, port_of(call));
    turn_visitors_out(call, "was closed");
    call_record_action(call, json_pack("{si}", "port", port_of(call)));
    call_reply(call, NULL);
}

// clang-format off
#define PORT_FIELD { "port", FIELD_INTEGER, .required = true, .min = 1, .max = 65535 }
#define OWN_URL_FIELD { "base_url", FIELD_STRING, .internal = true, .max = 400, \
                        .help = "The broker's URL as the caller reaches it. The default follows the request." }

static const struct field expose_fields[] = {
    PORT_FIELD,
    { "public", FIELD_BOOLEAN, .fallback = "false", .help = "Anyone with the URL gets in, with no token." },
    SANDBOX_ID_FIELD,
    OWN_URL_FIELD,
    { 0 },
};
static const struct field list_fields[] = { SANDBOX_ID_FIELD, OWN_URL_FIELD, { 0 } };
static const struct field port_fields[] = { SANDBOX_ID_FIELD, PORT_FIELD, { 0 } };

static const struct shape port_shape = { "Port", MEMBERS(
    { "port", .type = FIELD_INTEGER },
    { "url", .type = FIELD_STRING, .help = "The port's own origin, with no slash at the end." },
    { "link", .type = FIELD_STRING, .help = "For a browser: the URL, with the token unless the port is public." },
    { "token", .type = FIELD_STRING, .help = "For the header X-Cellblock-Token. It opens this port alone." },
    { "public", .type = FIELD_BOOLEAN }) };

static const struct shape ports_shape = { MEMBERS({ "ports", ARRAY_OF(.shape = &port_shape) }) };
// clang-format on

#define NEEDS_NO_JAIL (OP_WHILE_PAUSED | OP_WHILE_ASLEEP | OP_IDEMPOTENT)

const struct operation port_operations[] = {
    { .name = "expose_port",
      .method = "POST",
      .route = "/v1/sandboxes/{sandbox_id}/ports",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = NEEDS_NO_JAIL,
      .summary = "Give a server in the sandbox a URL of its own",
      .tool_group = TOOL_DEFAULT,
      .tool_help = "Get a link for the user to a web server in the sandbox. Run the server as a background task.",
      .fields = expose_fields,
      .reply = &port_shape,
      .run = expose_port },
    { .name = "list_ports",
      .method = "GET",
      .route = "/v1/sandboxes/{sandbox_id}/ports",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = NEEDS_NO_JAIL | OP_READ_ONLY | OP_OBSERVES,
      .summary = "List a sandbox's exposed ports",
      .tool_group = TOOL_SANDBOXES,
      .fields = list_fields,
      .reply = &ports_shape,
      .run = list_ports },
    { .name = "list_listening_ports",
      .governed_by = "list_ports",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = NEEDS_NO_JAIL | OP_READ_ONLY | OP_OBSERVES,
      .summary = "List the ports that servers in a sandbox listen on, for Open WebUI",
      .fields = (const struct field[]){ SANDBOX_ID_FIELD, { 0 } },
      .reply = &(const struct shape){ MEMBERS({ "ports", ARRAY_OF(.type = FIELD_INTEGER) }) },
      .run = list_listening_ports },
    { .name = "close_port",
      .method = "DELETE",
      .route = "/v1/sandboxes/{sandbox_id}/ports/{port}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = NEEDS_NO_JAIL | OP_DESTRUCTIVE,
      .summary = "Take a port's URL and token away, and end its open requests",
      .tool_group = TOOL_SANDBOXES,
      .fields = port_fields,
      .run = close_port },
    { .name = "connect_port",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_INTERNAL,
      .summary = "Connect to an exposed port until the caller leaves. The event `connected` lends the socket as `fd`.",
      .fields = port_fields,
      .run = connect_port },
    { .name = "connect_any_port",
      .governed_by = "expose_port",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .summary = "Serve a request to a port that was never exposed, as E2B's getHost expects",
      .fields = port_fields,
      .run = connect_any_port },
    { 0 },
};
