/* tools.c: code calls a tool, and the run's client or an MCP server answers. */
#include "base/crypto.h"
#include "base/json.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/tools/server_tools.h"
#include "broker/tools/tool_calls.h"

#include <string.h>

#define MAX_ANSWER_BYTES ((size_t)32 << 20)

static void call_tool(struct call *call)
{
    char call_id[RUN_ID_SIZE];
    random_hex(call_id, sizeof(call_id));
    call_record_action(call, json_pack("{sO ss}", "run_id", json_object_get(call->args, "run_id"), "call_id", call_id));
    const char *server = json_get_text(call->args, "server");
    if (server)
        server_tools_call(call, json_get_text(call->args, "tool") + strlen(server) + 1);
    else
        tool_calls_ask(call, call_id);
}

static void answer_tool_call(struct call *call)
{
    json_t *result = json_object_get(call->args, "result"), *error = json_object_get(call->args, "error");
    struct error err;
    if (result && error)
        call_refuse(call, ERR_INVALID, "give either result or error, not both");
    else if (tool_calls_answer(call->sandbox, json_get_text(call->args, "call_id"),
                               json_pack("{sO* sO*}", "result", result, "error", error), &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, NULL);
}

static const struct field call_fields[] = {
    SANDBOX_ID_FIELD,
    { "run_id", FIELD_STRING, .required = true },
    { "server", FIELD_STRING, .help = "The MCP server, if the tool is not the run's own." },
    { "tool", FIELD_STRING, .required = true, .help = "For a server's tool, SERVER.NAME." },
    { "arguments", FIELD_ANY, .required = true },
    { "tool_timeout_s", FIELD_NUMBER, .required = true },
    { 0 },
};

static const struct field list_fields[] = {
    SANDBOX_ID_FIELD,
    { "server", FIELD_STRING, .required = true, .max = 128 },
    { "tool_timeout_s", FIELD_NUMBER, .required = true },
    { 0 },
};

static const struct field answer_fields[] = {
    SANDBOX_ID_FIELD,
    { "call_id", FIELD_STRING, .required = true, .max = 64 },
    { "result", FIELD_ANY, .help = "What the tool returns: any JSON. Absent, it is null." },
    { "error", FIELD_TEXT, .max = 1 << 20, .help = "In place of a result: the text of the ToolError to raise." },
    { 0 },
};

// clang-format off
static const struct shape answer_shape = { MEMBERS(
    { "result", FIELD_ANY, .optional = true },
    { "error", FIELD_TEXT, .optional = true }) };
// clang-format on

const struct operation tool_operations[] = {
    { .name = "call_tool",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_WHILE_PAUSED,
      .summary = "A cell's call of one of its run's tools",
      .fields = call_fields,
      .reply = &answer_shape,
      .run = call_tool },
    { .name = "list_server_tools",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_WHILE_PAUSED | OP_INTERNAL | OP_READ_ONLY,
      .summary = "The tools of one of the sandbox's MCP servers, for a cell",
      .fields = list_fields,
      .reply = &answer_shape,
      .run = server_tools_list },
    { .name = "answer_tool_call",
      .method = "POST",
      .route = "/v1/sandboxes/{sandbox_id}/tool_calls/{call_id}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_WHILE_PAUSED | OP_INTERNAL,
      .summary = "Give a waiting tool call its result or error",
      .fields = answer_fields,
      .body_bytes = MAX_ANSWER_BYTES,
      .run = answer_tool_call },
    { 0 },
};
