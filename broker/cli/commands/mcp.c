#include "base/encoding.h"
#include "broker/cli/client/client.h"
#include "broker/cli/client/local_broker.h"
#include "broker/cli/client/mcp_bridge.h"
#include "broker/cli/client/server_address.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/copy/output_folder.h"
#include "broker/cli/signals.h"
#include "broker/doors/doors.h"
#include "broker/doors/mcp/stdio_door.h"
#include "broker/http/server.h"

#include <string.h>

struct session {
    struct local_broker local;
    bool has_ended;
};

static void end_session(void *arg)
{
    struct session *self = arg;
    self->has_ended = true;
    uv_stop(&self->local.loop);
}

static void on_signal(void *session, int events)
{
    (void)events;
    if (signals_take())
        end_session(session);
}

/* Nothing listens until the model exposes a port. */
struct port_server {
    struct broker *broker;
    struct http_server *server;
    struct doors *doors;
};

static const char *open_port_server(void *arg, struct error *err)
{
    struct port_server *self = arg;
    if (!self->server)
        self->server = http_server_new(self->broker->loop, self->broker->budget, "127.0.0.1:0",
                                       json_object_get(self->broker->config, "http"), err);
    if (self->server && !self->doors)
        self->doors = doors_new_for_ports(self->broker, self->server);
    return self->server ? http_server_url(self->server) : NULL;
}

static int serve_locally(const struct broker_flags *flags, const struct mcp_options *options,
                         struct output_folder *output)
{
    struct error err;
    struct session session = { 0 };
    struct local_broker *local = &session.local;
    int code = local_broker_open(local, BROKER_MCP, flags, NULL, &err) < 0 ? report_error(&err) : EXIT_SUCCESS;
    if (code == EXIT_SUCCESS) {
        int signal_fd = signals_catch();
        struct watch *signals = signal_fd < 0 ? NULL : watch_new(&local->loop, signal_fd, on_signal, &session);
        if (signals)
            watch_set(signals, UV_READABLE);
        struct port_server ports = { .broker = local->broker };
        local->broker->http_url = open_port_server;
        local->broker->http_arg = &ports;
        auto_client struct client *client = client_of_broker(local);
        struct stdio_door *door =
            stdio_door_new(local->broker, options, output_folder_screen(output, client), end_session, &session);
        while (!session.has_ended) {
            uv_run(&local->loop, UV_RUN_DEFAULT);
            stdio_door_screen(door);
        }
        stdio_door_destroy(&door);
        output_folder_finish(output);
        local->broker->http_url = NULL;
        http_server_destroy(&ports.server);
        doors_destroy(&ports.doors);
        watch_destroy(&signals);
        code = local->broker->broken ? EXIT_OUR_FAULT : EXIT_SUCCESS;
    }
    local_broker_close(local);
    return code;
}

static int serve_from_server(const struct broker_flags *flags, const struct mcp_options *options, const char *groups,
                             struct output_folder *output)
{
    struct error err;
    auto_client struct client *client = client_new(CLIENT_SERVER, flags, &err);
    if (!client)
        return report_error(&err);
    auto_buffer struct buffer endpoint = { 0 };
    buffer_printf(&endpoint, "%s/mcp?structured=%d&output=%d&tools=", client_url(client), options->structured,
                  options->has_output);
    percent_encode(&endpoint, groups ? groups : "", ",");
    buffer_append_text(&endpoint, "&sandbox=");
    percent_encode(&endpoint, options->sandbox_id, "");
    mcp_bridge_run(endpoint.data, client_key(client), output_folder_screen(output, client));
    output_folder_finish(output);
    return EXIT_SUCCESS;
}

int cli_mcp(int argc, char **argv)
{
    auto_broker_flags struct broker_flags flags = { 0 };
    struct mcp_options options = { 0 };
    const char *groups = NULL, *sandbox_id = NULL, *output_path = NULL;
    const struct usage usage = {
        .command = "mcp",
        .operands = "",
        .description = "Serves the Model Context Protocol on stdin and stdout. It needs no server: its\n"
                       "sandbox lives as long as this process. With CELLBLOCK_URL or --sandbox it\n"
                       "passes each message to a server instead.",
        .flags =
            (const struct flag[]){
                { "tools", 0, "GROUPS", "add tools: coding,sandboxes,state,jobs,links or all", .text = &groups },
                { "output", 'o', "DIR", "copy here what code saves in " MCP_OUTPUT_FOLDER, .text = &output_path },
                { "structured", 0, NULL, "add structuredContent, with output schemas", .on = &options.structured },
                { "sandbox", 0, "ID", "work in this sandbox of a server", .text = &sandbox_id },
                { "mcp-config", 0, "FILE", "let code call the tools of these mcpServers", .text = &flags.mcp_config },
                SANDBOX_FLAGS(flags),
                BROKER_FLAGS(flags),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;
    struct error err;
    if (mcp_options_read(&options, groups, sandbox_id, &err) < 0)
        return usage_error(&usage, "%s", err.message);
    bool is_local = !sandbox_id && !server_address_from_environment();
    if (!is_local && (flags.workspace || flags.environment))
        return usage_error(&usage, "on a server, create a sandbox with that %s and name it with --sandbox",
                           flags.workspace ? "workspace" : "environment");
    if (!is_local && flags.mcp_config)
        return usage_error(&usage, "on a server, MCP servers come from a profile's mcp_servers");
    struct output_folder *output = NULL;
    if (output_path && !(output = output_folder_new(output_path, options.sandbox_id, &err)))
        return report_error(&err);
    options.has_output = output != NULL;
    code = is_local ? serve_locally(&flags, &options, output) : serve_from_server(&flags, &options, groups, output);
    output_folder_destroy(&output);
    return code;
}
