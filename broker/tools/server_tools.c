#include "broker/tools/server_tools.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/mcp_client/servers.h"
#include "broker/sandboxes/profile.h"
#include "broker/sandboxes/sandbox.h"

#include <string.h>

#define MAX_TOOLS 4096
#define MAX_PAGES 256

struct inquiry {
    struct call *call;
    struct mcp_request *request;
    json_t *tools; /* Of the pages so far. */
    unsigned pages;
};

static struct call *finish(struct inquiry *self)
{
    struct call *call = self->call;
    mcp_request_cancel(&self->request);
    json_decref(self->tools);
    free(self);
    return call;
}

static void on_cancel(struct call *call)
{
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled");
    call_fail(finish(call->state), &err);
}

static struct inquiry *begin(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    struct inquiry *self = xnew(struct inquiry);
    *self = (struct inquiry){ .call = call, .tools = json_array() };
    call->hooks = &hooks;
    call->state = self;
    return self;
}

/* Steals `params`. */
static void ask(struct inquiry *self, const char *method, json_t *params, mcp_answer_fn *done)
{
    struct call *call = self->call;
    const char *name = json_get_text(call->args, "server");
    json_t *settings = json_object_get(call->sandbox->profile->mcp_servers, name);
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "this sandbox has no MCP server named \"%s\"", name);
    struct mcp_peer *server =
        settings ? mcp_servers_get(call->broker->mcp_servers, call->sandbox->owner->key_id, name, settings, &err)
                 : NULL;
    if (server) {
        uint64_t timeout_ms = (uint64_t)(json_get_number(call->args, "tool_timeout_s", 0) * 1000);
        self->request = mcp_peer_ask(server, method, params, timeout_ms, done, self);
    } else {
        json_decref(params);
        call_fail(finish(self), &err);
    }
}

static void on_page(void *arg, json_t *page, const struct error *err)
{
    struct inquiry *self = arg;
    json_t *tool = NULL, *cursor = json_object_get(page, "nextCursor");
    size_t index = 0;
    self->request = NULL;
    json_array_foreach (json_object_get(page, "tools"), index, tool) {
        json_t *schema = json_object_get(tool, "inputSchema");
        if (json_get_text(tool, "name"))
            json_array_append_new(self->tools,
                                  json_pack("{ss ss? so}", "name", json_get_text(tool, "name"), "description",
                                            json_get_text(tool, "description"), "input_schema",
                                            json_is_object(schema) ? json_incref(schema) : json_object()));
    }
    if (err) {
        call_fail(finish(self), err);
    } else if (json_array_size(self->tools) > MAX_TOOLS || ++self->pages > MAX_PAGES) {
        call_refuse(finish(self), ERR_TOO_LARGE, "the MCP server lists more than %d tools or %d pages", MAX_TOOLS,
                    MAX_PAGES);
    } else if (json_string_length(cursor) > 0) {
        ask(self, "tools/list", json_pack("{sO}", "cursor", cursor), on_page);
    } else {
        json_t *reply = json_pack("{s{sO}}", "result", "tools", self->tools);
        call_reply(finish(self), reply);
    }
}

void server_tools_list(struct call *call)
{
    ask(begin(call), "tools/list", json_object(), on_page);
}

static json_t *answer_from(const json_t *result)
{
    json_t *content = json_object_get(result, "content"), *block = NULL;
    json_t *structured = json_object_get(result, "structuredContent");
    bool failed = json_get_bool(result, "isError");
    if (structured && !json_is_null(structured) && !failed)
        return json_pack("{sO}", "result", structured);
    auto_buffer struct buffer text = { 0 };
    size_t index = 0, texts = 0;
    json_array_foreach (content, index, block) {
        const json_t *part = json_object_get(block, "text");
        if (!json_is_string(part))
            continue;
        buffer_append_text(&text, texts++ > 0 ? "\n" : "");
        buffer_append(&text, json_string_value(part), json_string_length(part));
    }
    if (!failed && texts < json_array_size(content))
        return json_pack("{sO}", "result", content);
    return json_pack("{so}", failed ? "error" : "result", json_stringn_nocheck(buffer_text(&text), text.size));
}

static void on_result(void *arg, json_t *result, const struct error *err)
{
    struct inquiry *self = arg;
    self->request = NULL;
    if (err)
        call_fail(finish(self), err);
    else
        call_reply(finish(self), answer_from(result));
}

void server_tools_call(struct call *call, const char *tool)
{
    json_t *params = json_pack("{ss sO}", "name", tool, "arguments", json_object_get(call->args, "arguments"));
    ask(begin(call), "tools/call", params, on_result);
}
