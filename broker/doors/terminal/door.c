/* Open Terminal's API, by which Open WebUI gives each of its users a computer, at /terminal. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/download.h"
#include "broker/doors/ports/exchange.h"
#include "broker/doors/terminal/action.h"
#include "broker/doors/terminal/program.h"

#include <string.h>

#define PREFIX "/terminal"
#define ABOUT                                                                                                          \
    "You have a Linux sandbox of this user's own. Files in " TERMINAL_HOME                                             \
    " last from chat to chat; nothing else does. "                                                                     \
    "Use run_code for Python and data analysis: its variables last through the chat. Use run_command for the shell. "  \
    "There is no root, and no network unless the operator has allowed some. To hand the user a file or a plot, call "  \
    "display_file; there are no download links."

static void get_health(struct visit *visit)
{
    visit_reply(visit, 200, json_pack("{ss}", "status", "ok"));
}

static void get_config(struct visit *visit)
{
    visit_reply(visit, 200,
                json_pack("{s{sb sb sb}}", "features", "terminal", true, "system", true, "notebooks", false));
}

static void get_openapi(struct visit *visit)
{
    visit_reply(visit, 200, actions_describe(visit->door));
}

static void get_prompt(struct visit *visit)
{
    visit_reply(visit, 200, json_pack("{ss}", "prompt", ABOUT));
}

static void get_info(struct visit *visit)
{
    visit_reply(visit, 200, json_pack("{ss}", "info", ABOUT));
}

static void on_ports_listed(struct visit *visit, const json_t *reply)
{
    json_t *ports = json_array(), *port = NULL;
    size_t index = 0;
    json_array_foreach (json_object_get(reply, "ports"), index, port)
        json_array_append_new(ports, json_pack("{sO sn sn}", "port", port, "pid", "process"));
    visit_reply(visit, 200, json_pack("{so}", "ports", ports));
}

static void list_ports(struct visit *visit)
{
    visit_call(visit, "list_listening_ports", NULL, (struct step){ .done = on_ports_listed });
}

static void on_port_event(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "connected") == 0)
        exchange_begin(visit, (int)json_get_integer(event, "fd", -1));
}

static void on_port_given_up(struct visit *visit, const json_t *reply)
{
    (void)reply;
    visit_refuse_with(visit, ERR_UNAVAILABLE, "the broker is shutting down, or the key was revoked");
}

static void proxy(struct visit *visit)
{
    const char *rest = strchr(http_raw_path(visit->request) + strlen("/proxy/"), '/');
    if (!rest) {
        visit_refuse_with(visit, ERR_NOT_FOUND, "a slash must follow the port");
        return;
    }
    auto_free char *mount =
        xasprintf(PREFIX "%.*s", (int)(rest - http_raw_path(visit->request)), http_raw_path(visit->request));
    http_mount(visit->request, mount, visit->door->describe_error);
    http_add_header(visit->request, "Content-Security-Policy", DOWNLOAD_PAGE_POLICY);
    visit_call(visit, "connect_any_port", json_copy(visit->params),
               (struct step){ .done = on_port_given_up, .event = on_port_event });
}

static void refuse(struct visit *visit, const struct error *err)
{
    bool is_the_ports = strcmp(err->code, "port_not_listening") == 0 || strcmp(err->code, "port_bad_reply") == 0;
    http_refuse_as(visit->request, is_the_ports ? 502 : error_http_status(err), err);
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return json_pack("{so ss}", "detail", json_text(err->message), "code", err->code);
}

static void *open_door(struct broker *broker)
{
    (void)broker;
    struct terminal_door *self = xnew(struct terminal_door);
    self->folders = json_object();
    list_init(&self->programs);
    return self;
}

static void close_door(void *shared)
{
    auto_free struct terminal_door *self = shared;
    list_each (program, &self->programs, struct program, link)
        program_forget(program);
    json_decref(self->folders);
}

static const struct action proxy_action = { proxy, FIELDS({ "port", FIELD_INTEGER, .required = true, .min = 1,
                                                            .max = 65535 }) };

static const struct route routes[] = {
    { "GET", "/health", get_health, .is_public = true },
    { "GET", "/api/config", get_config, .is_public = true },
    { "GET", "/openapi.json", get_openapi, .is_public = true },
    { "GET", "/system", .handle = get_prompt },
    { "GET", "/info", .handle = get_info },
    ACTION("GET", "/ports", .run = list_ports),
    { NULL, "/proxy/{port}/{path}", action_serve, .detail = &proxy_action, .reads_own_body = true },
    { 0 },
};

const struct door terminal_door = {
    .name = TERMINAL_DOOR,
    .prefixes = { PREFIX },
    .routes = { terminal_code_routes, terminal_command_routes, terminal_file_routes, terminal_search_routes,
                terminal_shell_routes, routes },
    .open = open_door,
    .close = close_door,
    .refuse = refuse,
    .describe_error = describe_error,
};
