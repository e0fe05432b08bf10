#include "broker/cli/client/client.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/cli/client/server_address.h"
#include "broker/cli/client/transport.h"
#include "broker/cli/commands/flags.h"
#include "broker/cli/signals.h"

#include <signal.h>

struct client {
    struct transport *transport;
    char *url, *key;
    int signal_fd;
    int caught_signal;
    bool given_up;
};

static int connect_to_server(struct client *self, const struct broker_flags *flags, struct error *err)
{
    if (flags->python || flags->mounts.count || flags->allowed_hosts.count)
        return error_set(err, ERR_INVALID,
                         "--python, --mount and --allow-host cannot change a running server; its profiles set these");
    self->url = server_address_find(flags->state_dir, err);
    if (!self->url)
        return -1;
    const char *given_key = getenv("CELLBLOCK_API_KEY");
    if ((!given_key || !*given_key) && !server_address_is_published(flags->state_dir, self->url))
        return error_set(err, ERR_INVALID, "set CELLBLOCK_API_KEY to a key of the server at CELLBLOCK_URL");
    self->key = access_read_admin_key(flags->state_dir, err);
    if (!self->key && err->kind == ERR_NOT_FOUND)
        return error_set(err, ERR_INVALID, "the server was started with CELLBLOCK_API_KEY: set it here too");
    if (!self->key)
        return -1;
    self->transport = remote_transport_new(self->url, self->key);
    return 0;
}

struct client *client_new(enum client_reach reach, const struct broker_flags *flags, struct error *err)
{
    auto_client struct client *self = xnew(struct client);
    self->signal_fd = -1;
    if (reach == CLIENT_ANY && !server_address_from_environment())
        self->transport = local_transport_new(flags, err);
    else if (connect_to_server(self, flags, err) < 0)
        return NULL;
    return self->transport ? take_ptr(&self) : NULL;
}

struct client *client_of_broker(struct local_broker *local)
{
    struct client *self = xnew(struct client);
    *self = (struct client){ .transport = local_transport_to(local), .signal_fd = -1 };
    return self;
}

void client_destroy(struct client **self)
{
    auto_free struct client *client = take_ptr(self);
    if (!client)
        return;
    if (client->transport)
        client->transport->destroy(client->transport);
    free(client->url);
    free(client->key);
}

const char *client_url(const struct client *self)
{
    return self->url;
}

const char *client_key(const struct client *self)
{
    return self->key;
}

void client_catch_signals(struct client *self)
{
    self->signal_fd = signals_catch();
}

int client_caught_signal(const struct client *self)
{
    return self->caught_signal;
}

bool client_has_given_up(const struct client *self)
{
    return self->given_up;
}

static bool is_broken(const struct client *self)
{
    return self->transport->is_broken && self->transport->is_broken(self->transport);
}

static bool signal_ends_call(struct client *self, const struct client_call *call)
{
    int number = self->signal_fd >= 0 ? signals_take() : 0;
    if (!number)
        return false;
    /* A broken broker signals its own process. */
    if (is_broken(self))
        return true;
    bool first_ctrl_c = number == SIGINT && !self->caught_signal;
    self->caught_signal = number;
    if (first_ctrl_c && call->interrupt && call->interrupt(call->arg))
        return false;
    self->given_up = true;
    return true;
}

json_t *client_perform(struct client *self, const struct client_call *call, struct error *err)
{
    struct pending_call pending = { .operation = operation_named(call->operation), .call = call };
    if (!pending.operation) {
        error_set(err, ERR_INTERNAL, "there is no operation %s", call->operation);
        return NULL;
    }
    self->transport->begin(self->transport, &pending);
    while (!pending.ended && !signal_ends_call(self, call))
        if (!pending.ended)
            self->transport->advance(self->transport, &pending, self->signal_fd);
    if (pending.ended)
        signal_ends_call(self, &(struct client_call){ 0 });
    else
        error_set_code(&pending.err, ERR_UNAVAILABLE, "interrupted", "interrupted");
    self->transport->finish(self->transport, &pending);
    if (is_broken(self)) {
        self->given_up = true;
        json_decref(take_ptr(&pending.reply));
        error_set(&pending.err, ERR_INTERNAL, "the process that starts sandboxes has died, and the sandbox with it");
    }
    if (!pending.reply)
        *err = pending.err;
    return pending.reply;
}

json_t *client_call(struct client *self, const char *operation, json_t *args, struct error *err)
{
    json_auto_t *owned = args;
    return client_perform(self, &(struct client_call){ .operation = operation, .args = owned }, err);
}

json_t *client_list(struct client *self, const char *operation, json_t *args, const char *list_name, struct error *err)
{
    json_auto_t *query = args ? args : json_object();
    json_auto_t *entries = json_array();
    for (;;) {
        json_auto_t *page = client_call(self, operation, json_incref(query), err);
        if (!page)
            return NULL;
        json_array_extend(entries, json_object_get(page, list_name));
        if (!json_get_text(page, "next_cursor"))
            return take_ptr(&entries);
        json_object_set(query, "cursor", json_object_get(page, "next_cursor"));
    }
}
