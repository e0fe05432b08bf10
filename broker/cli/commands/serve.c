#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/cli/client/local_broker.h"
#include "broker/cli/client/server_address.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/signals.h"
#include "broker/doors/doors.h"
#include "broker/http/server.h"
#include "broker/store/store.h"
#include "sandbox/client/spawner.h"

#include <stdio.h>

/* After the drain, how long the last replies may take to leave. */
#define FLUSH_MS 3000
#define FLUSH_CHECK_MS 5

struct service {
    struct local_broker local;
    struct http_server *server;
    struct doors *doors;
    struct watch *signals;
    struct timer *flush;
    uint64_t flush_deadline_ms;
    int address_fd;
};

static void stop_once_flushed(void *arg)
{
    struct service *self = arg;
    if (http_server_unsent_replies(self->server) > 0 && clock_monotonic_ms() < self->flush_deadline_ms)
        timer_start(self->flush, FLUSH_CHECK_MS);
    else
        uv_stop(&self->local.loop);
}

static void on_drained(void *arg)
{
    struct service *self = arg;
    self->flush_deadline_ms = clock_monotonic_ms() + FLUSH_MS;
    if (self->flush)
        timer_start(self->flush, FLUSH_CHECK_MS);
}

static void on_signal(void *arg, int events)
{
    (void)events;
    struct service *self = arg;
    if (!signals_take())
        return;
    if (self->local.broker->draining) {
        uv_stop(&self->local.loop);
        return;
    }
    if (json_get_bool(json_object_get(self->local.broker->config, "handover"), "enabled"))
        http_server_stop_listening(self->server);
    log_info("draining", "hint", "a second signal stops at once");
    broker_drain(self->local.broker, on_drained, self);
}

static const char *own_url(void *server, struct error *err)
{
    (void)err;
    return http_server_url(server);
}

static int start(struct service *self, const struct broker_flags *flags, const char *listen, struct error *err)
{
    if (local_broker_open(&self->local, BROKER_SERVE, flags, listen, err) < 0)
        return -1;
    struct broker *broker = self->local.broker;
    self->server = http_server_new(broker->loop, broker->budget, json_get_text(broker->config, "listen"),
                                   json_object_get(broker->config, "http"), err);
    if (!self->server)
        return -1;
    if (spawner_oom_advice(broker->spawner))
        log_warning("oom_kills_all", "hint", spawner_oom_advice(broker->spawner));
    self->doors = doors_new(broker, self->server);
    broker->http_url = own_url;
    broker->http_arg = self->server;

    int signal_fd = signals_catch();
    if (signal_fd < 0)
        return error_errno(err, "catch signals");
    self->signals = watch_new(broker->loop, signal_fd, on_signal, self);
    watch_set(self->signals, UV_READABLE);
    self->flush = timer_new(broker->loop, stop_once_flushed, self);

    /* A full disk must not keep the server from starting: CELLBLOCK_URL still reaches it. */
    struct error unpublished;
    self->address_fd = server_address_publish(store_folder(broker->store), http_server_url(self->server), &unpublished);
    if (self->address_fd < 0)
        log_warning("address_not_published", "cause", unpublished.message);
    return 0;
}

static void stop(struct service *self)
{
    fd_close(&self->address_fd);
    watch_destroy(&self->signals);
    timer_destroy(&self->flush);
    if (self->server)
        self->local.broker->http_url = NULL;
    http_server_destroy(&self->server);
    doors_destroy(&self->doors);
    local_broker_close(&self->local);
}

int cli_serve(int argc, char **argv)
{
    struct broker_flags flags = { 0 };
    const char *listen = NULL;
    const struct usage usage = {
        .command = "serve",
        .operands = "",
        .description = "Serves REST, MCP (/mcp), Jupyter (/jupyter), E2B (/e2b) and Piston (/piston) on\n"
                       "one port. The admin key is CELLBLOCK_API_KEY, or one generated into the state\n"
                       "folder. SIGTERM lets running calls finish first.",
        .flags =
            (const struct flag[]){
                { "listen", 0, "HOST:PORT", "default 127.0.0.1:8787; port 0 picks a free one", .text = &listen },
                BROKER_FLAGS(flags),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;

    struct error err;
    struct service service = { .address_fd = -1 };
    code = start(&service, &flags, listen, &err) < 0 ? report_error(&err) : EXIT_SUCCESS;
    if (code == EXIT_SUCCESS) {
        auto_free char *console_url = xasprintf("%s/console", http_server_url(service.server));
        fprintf(stderr, "listening on %s\n", http_server_url(service.server));
        log_info("console", "url", console_url, "hint", "`cellblock console` opens it signed in");
        uv_run(&service.local.loop, UV_RUN_DEFAULT);
        code = service.local.broker->broken ? EXIT_OUR_FAULT : EXIT_SUCCESS;
    }
    stop(&service);
    return code;
}
