#include "broker/doors/mcp/tools.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/near_match.h"

#include <string.h>

static const char *const group_names[] = {
    [TOOL_DEFAULT] = "default", [TOOL_SANDBOXES] = "sandboxes", [TOOL_STATE] = "state",
    [TOOL_JOBS] = "jobs",       [TOOL_CODING] = "coding",       [TOOL_LINKS] = "links",
};

static unsigned groups_named(const char *name)
{
    for (unsigned group = TOOL_DEFAULT; group < COUNT_OF(group_names); group++)
        if (strcmp(name, group_names[group]) == 0)
            return 1U << group;
    return strcmp(name, "all") == 0 ? ~0U : 0;
}

int mcp_options_read(struct mcp_options *self, const char *groups, const char *sandbox_id, struct error *err)
{
    auto_free char *copy = xstrdup(groups ? groups : "");
    char *rest = NULL;
    for (char *name = strtok_r(copy, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        if (!groups_named(name))
            return error_set(err, ERR_INVALID,
                             "unknown tool group '%.60s': use coding, sandboxes, state, jobs, links or all", name);
        self->extra_groups |= groups_named(name);
    }
    size_t size = sandbox_id ? strlen(sandbox_id) : 0;
    if (size >= sizeof self->sandbox_id)
        return error_set(err, ERR_INVALID, "a sandbox id has at most %zu characters", sizeof self->sandbox_id - 1);
    if (size > 0)
        memcpy(self->sandbox_id, sandbox_id, size + 1);
    return 0;
}

static bool is_offered(const struct mcp_options *options, const struct operation *operation)
{
    enum tool_group group = operation->tool_group;
    if (group == TOOL_LINKS && !*options->base_url)
        return false;
    return group == TOOL_DEFAULT || (group != TOOL_NONE && (options->extra_groups & (1U << group)));
}

/* Every byte of the list is paid for in each of the model's turns. A refusal names a bound if one is passed. */
static json_t *describe_input(const struct mcp_options *options, const struct operation *operation)
{
    static const char *const for_coding[] = { "start_line", "lines", "keep_stdin_open" };
    static const char *const bounds[] = { "minimum", "maximum", "minLength", "maxLength", "maxProperties", "maxItems" };
    json_t *schema = schema_describe(operation->fields, false);
    json_t *properties = json_object_get(schema, "properties");
    const char *name;
    json_t *property;
    json_object_foreach (properties, name, property)
        for (size_t i = 0; i < COUNT_OF(bounds); i++)
            json_object_del(property, bounds[i]);
    for (size_t i = 0; !(options->extra_groups & 1U << TOOL_CODING) && i < COUNT_OF(for_coding); i++)
        json_object_del(properties, for_coding[i]);
    /* Some clients fill in defaults, which would defeat the sandbox that the connection has chosen. */
    json_object_del(json_object_get(properties, "sandbox_id"), "default");
    /* A tool call has no raw body to take its place. */
    if (operation->flags & OP_UPLOADS)
        json_array_append_new(json_object_get(schema, "required"), json_string("content"));
    return schema;
}

/* Only the top level, for the same reason. Nothing is required, since a call in the background answers otherwise. */
static json_t *describe_output(const struct operation *operation)
{
    json_t *properties = json_object();
    shape_outline(operation->reply, properties);
    shape_outline(operation->accepted, properties);
    return json_pack("{ss so}", "type", "object", "properties", properties);
}

static json_t *describe_tool(const struct mcp_options *options, const struct operation *operation, const json_t *offer)
{
    unsigned flags = operation->flags;
    bool runs_code = flags & OP_RUNS_CODE;
    json_t *annotations = json_pack("{sb sb sb sb}", "readOnlyHint", (flags & OP_READ_ONLY) != 0, "destructiveHint",
                                    runs_code || (flags & OP_DESTRUCTIVE), "idempotentHint",
                                    (flags & (OP_READ_ONLY | OP_IDEMPOTENT)) != 0, "openWorldHint", runs_code);
    const char *help = operation->tool_help ? operation->tool_help : operation->summary;
    bool is_main = strcmp(operation->name, "run_code") == 0;
    const char *remarks = offer && is_main ? json_get_text(offer, "sandbox") : "";
    const char *output = is_main && options->has_output ? " Files saved in " MCP_OUTPUT_FOLDER " go to the user." : "";
    return json_pack("{ss so so so* so}", "name", operation->name, "description",
                     json_textf("%s%s%s", help, remarks, output), "inputSchema", describe_input(options, operation),
                     "outputSchema", options->structured ? describe_output(operation) : NULL, "annotations",
                     annotations);
}

json_t *mcp_tools_list(const struct mcp_options *options, const json_t *offer)
{
    json_t *tools = json_array();
    const struct operation *operation;
    for (size_t i = 0; (operation = operation_at(i)); i++)
        if (is_offered(options, operation) && !json_get_bool(json_object_get(offer, "withheld"), operation->name))
            json_array_append_new(tools, describe_tool(options, operation, offer));
    return tools;
}

const struct operation *mcp_tool_find(const struct mcp_options *options, const char *name, struct error *err)
{
    const struct operation *operation = operation_named(name);
    if (operation && is_offered(options, operation))
        return operation;
    if (operation && operation->tool_group == TOOL_LINKS && !*options->base_url) {
        error_set(err, ERR_NOT_FOUND, "the tool %s needs a server; without one, --output hands files over", name);
        return NULL;
    }
    if (operation && operation->tool_group != TOOL_NONE) {
        error_set(err, ERR_NOT_FOUND, "the tool %s is in the group '%s', which --tools or ?tools= turns on", name,
                  group_names[operation->tool_group]);
        return NULL;
    }
    error_set(err, ERR_NOT_FOUND, "unknown tool %.128s; tools/list names them, and run_code runs code", name);
    for (size_t i = 0; (operation = operation_at(i)); i++)
        if (is_offered(options, operation) && near_match(name, operation->name))
            error_set(err, ERR_NOT_FOUND, "unknown tool %.128s; did you mean %s?", name, operation->name);
    return NULL;
}

const char *mcp_tool_group_name(enum tool_group group)
{
    return group_names[group];
}
