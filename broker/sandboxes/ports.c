#include "broker/sandboxes/ports.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/client/jail.h"
#include "sandbox/client/listening.h"
#include "sandbox/egress/network.h"

#include <fcntl.h>
#include <stdio.h>

#define MAX_LISTENERS 256
#define MAX_ANNOUNCED 4

struct port_name {
    char text[8];
};

static struct port_name name_of(uint16_t port)
{
    struct port_name name;
    snprintf(name.text, sizeof name.text, "%u", port);
    return name;
}

/* Kernels that need TCP get the first range from us. Linux gives the second to whoever asks for any port, as the
 * listener for tool calls and many libraries do. */
static bool may_be_machinery(uint16_t port)
{
    return port == EGRESS_PORT || (port >= 20000 && port < 30000) || (port >= 32768 && port <= 60999);
}

const json_t *ports_find(const struct sandbox *sandbox, uint16_t port)
{
    return json_object_get(sandbox->record.ports, name_of(port).text);
}

int ports_check_reachable(uint16_t port, struct error *err)
{
    if (port != EGRESS_PORT)
        return 0;
    return error_set(err, ERR_FORBIDDEN, "port %d is kept for the sandbox's egress proxy: listen on another", port);
}

static bool allows_public(const struct sandbox *sandbox)
{
    return json_get_bool(json_object_get(sandbox->broker->config, "ports"), "allow_public");
}

int ports_expose(struct sandbox *sandbox, uint16_t port, bool is_public, struct error *err)
{
    const json_t *before = ports_find(sandbox, port);
    if (ports_check_reachable(port, err) < 0)
        return -1;
    if (is_public && !allows_public(sandbox))
        return error_set(err, ERR_FORBIDDEN, "public: the setting ports.allow_public is off on this broker");
    if (!before && json_object_size(sandbox->record.ports) >= MAX_EXPOSED_PORTS)
        return error_set_code(err, ERR_CONFLICT, "too_many_ports", "a sandbox can expose %d ports: close one first",
                              MAX_EXPOSED_PORTS);
    char token[SANDBOX_TOKEN_SIZE];
    random_hex(token, sizeof token);
    json_t *ports = sandbox->record.ports ? json_copy(sandbox->record.ports) : json_object();
    json_object_set_new(
        ports, name_of(port).text,
        json_pack("{ss sb}", "token", before ? json_get_text(before, "token") : token, "public", is_public));
    sandbox_set_ports(sandbox, ports);
    return 0;
}

void ports_close(struct sandbox *sandbox, uint16_t port)
{
    json_t *ports = json_copy(sandbox->record.ports);
    json_object_del(ports, name_of(port).text);
    sandbox_set_ports(sandbox, ports);
}

bool ports_is_public(const struct sandbox *sandbox, uint16_t port)
{
    const json_t *exposed = ports_find(sandbox, port);
    return allows_public(sandbox) &&
           (exposed ? json_get_bool(exposed, "public") : sandbox->record.public_ports && !may_be_machinery(port));
}

struct look {
    struct sandbox *sandbox;
    int root_fd;
    uint16_t ports[MAX_LISTENERS];
    size_t count;
    struct notices *notices;
    event_fn *done;
    void *arg;
};

static void read_listeners(void *arg)
{
    struct look *self = arg;
    self->count = listening_ports(self->root_fd, self->ports, MAX_LISTENERS);
}

static void on_listeners(void *arg)
{
    auto_free struct look *self = arg;
    struct sandbox *sandbox = self->sandbox;
    json_auto_t *before = sandbox->listening;
    sandbox->listening = sandbox->jail ? json_object() : NULL;
    size_t announced = 0;
    for (size_t i = 0; sandbox->jail && i < self->count; i++) {
        uint16_t port = self->ports[i];
        if (may_be_machinery(port))
            continue;
        json_object_set_new(sandbox->listening, name_of(port).text, json_true());
        bool is_news = !json_object_get(before, name_of(port).text) && !ports_find(sandbox, port);
        if (is_news && !ports_is_public(sandbox, port) && announced++ < MAX_ANNOUNCED)
            notices_add(self->notices, NOTICE_PORT_LISTENING,
                        "Port %u is now listening, inside the sandbox. expose_port gives it a link for the user.",
                        port);
    }
    fd_close(&self->root_fd);
    self->done(self->arg);
    sandbox_unref(&self->sandbox);
}

bool ports_look(struct sandbox *sandbox, struct notices *notices, event_fn *done, void *arg)
{
    if (sandbox->state != SANDBOX_RUNNING || !sandbox->broker->http_url)
        return false;
    unsigned count = listening_socket_count(jail_root_fd(sandbox->jail));
    /* A server can move to another port and leave the count as it was. */
    if (count == sandbox->socket_count && json_object_size(sandbox->listening) == 0)
        return false;
    int root_fd = fcntl(jail_root_fd(sandbox->jail), F_DUPFD_CLOEXEC, 0);
    if (root_fd < 0)
        return false;
    sandbox->socket_count = count;
    struct look *self = xnew(struct look);
    *self = (struct look){
        .sandbox = sandbox_ref(sandbox), .root_fd = root_fd, .notices = notices, .done = done, .arg = arg
    };
    pool_run(sandbox->broker->loop, read_listeners, on_listeners, self);
    return true;
}
