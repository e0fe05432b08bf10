#include "kernel_mgr/transport/channels.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"

/* A stock kernel gives no sign when it has bound its sockets, so dials are repeated, less often as they fail. */
#define MAX_REDIAL_MS 20

enum channel_state { CHANNEL_UNUSED, CHANNEL_DIALLING, CHANNEL_GREETING, CHANNEL_CONNECTED, CHANNEL_CLOSED };

struct channel {
    struct channels *owner;
    enum jmsg_channel name;
    enum channel_state state;
    struct link *link;
    struct jail_request *dial;
    struct timer *redial;
    uint64_t failed_dials;
};

struct channels {
    struct channels_config config;
    const struct channels_events *events;
    void *arg;
    char identity[UUID_TEXT_SIZE];
    struct channel all[JMSG_CHANNEL_COUNT];
};

static bool is_essential(enum jmsg_channel name)
{
    return name == JMSG_SHELL || name == JMSG_IOPUB;
}

static void close_channel(struct channel *self)
{
    self->state = CHANNEL_CLOSED;
    link_destroy(&self->link);
    jail_request_cancel(&self->dial);
    timer_destroy(&self->redial);
}

static void on_connected(void *arg)
{
    struct channel *self = arg;
    self->state = CHANNEL_CONNECTED;
    self->owner->events->settled(self->owner->arg);
}

static void on_message(void *arg, struct jmsg *message)
{
    struct channel *self = arg;
    self->owner->events->message(self->owner->arg, self->name, message);
}

static void on_dropped(void *arg, const char *reason)
{
    struct channel *self = arg;
    self->owner->events->dropped(self->owner->arg, reason);
}

static void on_closed(void *arg, const struct error *err)
{
    struct channel *self = arg;
    close_channel(self);
    if (is_essential(self->name))
        self->owner->events->closed(self->owner->arg, err);
    else
        self->owner->events->settled(self->owner->arg);
}

static void on_dialled(void *arg, int fd, const struct error *err)
{
    struct channel *self = arg;
    self->dial = NULL;
    if (fd >= 0) {
        self->state = CHANNEL_GREETING;
        link_attach(self->link, fd);
        return;
    }
    bool not_yet = err->system_errno == ENOENT || err->system_errno == ECONNREFUSED || err->system_errno == EAGAIN;
    self->failed_dials++;
    if (not_yet && (is_essential(self->name) || self->failed_dials < MAX_REDIAL_MS))
        timer_start(self->redial, self->failed_dials < MAX_REDIAL_MS ? self->failed_dials : MAX_REDIAL_MS);
    else
        on_closed(self, err);
}

static int dial(struct channel *self, struct error *err)
{
    const struct channels_config *config = &self->owner->config;
    uint16_t port = (uint16_t)(config->address.first_port + self->name);
    if (config->address.ipc_prefix[0]) {
        auto_free char *path = xasprintf("%s-%u", config->address.ipc_prefix, port);
        self->dial = jail_dial_unix(config->jail, path, on_dialled, self, err);
    } else {
        self->dial = jail_dial_tcp(config->jail, port, on_dialled, self, err);
    }
    return self->dial ? 0 : -1;
}

static void on_redial(void *arg)
{
    struct error err;
    if (dial(arg, &err) < 0)
        on_closed(arg, &err);
}

static int open_channel(struct channels *self, enum jmsg_channel name, struct error *err)
{
    static const struct link_events events = {
        .connected = on_connected, .message = on_message, .dropped = on_dropped, .closed = on_closed
    };
    struct channel *channel = &self->all[name];
    if (channel->state == CHANNEL_CLOSED)
        return error_set(err, ERR_CONFLICT, "the kernel's %s channel is closed", jmsg_channel_name(name));
    if (channel->state != CHANNEL_UNUSED)
        return 0;
    struct link_config config = { .loop = self->config.loop,
                                  .zmq = self->config.zmq,
                                  .channel = name,
                                  .key = self->config.address.key,
                                  .identity = self->identity,
                                  .message_bytes = self->config.message_bytes };
    *channel = (struct channel){
        .owner = self, .name = name, .state = CHANNEL_DIALLING, .redial = timer_new(config.loop, on_redial, channel)
    };
    if (dial(channel, err) < 0 || !(channel->link = link_new(&config, &events, channel, err))) {
        close_channel(channel);
        return -1;
    }
    return 0;
}

struct channels *channels_new(const struct channels_config *config, const struct channels_events *events, void *arg,
                              struct error *err)
{
    struct channels *self = xnew(struct channels);
    *self = (struct channels){ .config = *config, .events = events, .arg = arg };
    random_hex(self->identity, sizeof self->identity);
    if (open_channel(self, JMSG_IOPUB, err) < 0 || open_channel(self, JMSG_SHELL, err) < 0)
        channels_destroy(&self);
    return self;
}

void channels_destroy(struct channels **self)
{
    if (!*self)
        return;
    for (size_t i = 0; i < JMSG_CHANNEL_COUNT; i++)
        close_channel(&(*self)->all[i]);
    free(take_ptr(self));
}

bool channels_settle(struct channels *self, enum jmsg_channel channel)
{
    struct error err;
    return open_channel(self, channel, &err) < 0 || self->all[channel].state == CHANNEL_CONNECTED;
}

int channels_send(struct channels *self, enum jmsg_channel channel, struct jmsg *message, struct error *err)
{
    if (open_channel(self, channel, err) < 0)
        return -1;
    return link_send(self->all[channel].link, message, err);
}

bool channels_are_live(const struct channels *self)
{
    return self->all[JMSG_SHELL].state == CHANNEL_CONNECTED || self->all[JMSG_IOPUB].state == CHANNEL_CONNECTED;
}

char *kernel_address_file(const struct kernel_address *self)
{
    bool ipc = self->ipc_prefix[0];
    int port = self->first_port;
    json_auto_t *file =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:i, s:i, s:i, s:i, s:i}", "transport", ipc ? "ipc" : "tcp", "ip",
                  ipc ? self->ipc_prefix : "127.0.0.1", "key", self->key, "signature_scheme", "hmac-sha256",
                  "kernel_name", "", "shell_port", port + JMSG_SHELL, "iopub_port", port + JMSG_IOPUB, "stdin_port",
                  port + JMSG_STDIN, "control_port", port + JMSG_CONTROL, "hb_port", port + JMSG_CHANNEL_COUNT);
    struct buffer text = { 0 };
    json_append(&text, file, 0);
    return buffer_take(&text);
}
