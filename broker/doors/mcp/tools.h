/* tools.h: which operations are tools, and how they are described to a model. */
#pragma once

#include "broker/calls/operation.h"

#define MCP_OUTPUT_FOLDER "/workspace/output"

/* What one client has asked for, with flags or in the URL. A zeroed struct holds the defaults. */
struct mcp_options {
    unsigned extra_groups; /* A bit for each enum tool_group. */
    bool structured;
    bool has_output;     /* The client copies MCP_OUTPUT_FOLDER to its user. */
    bool takes_links;    /* Its revision has resource links. */
    char base_url[300];  /* The server as the client reaches it; empty on stdio. */
    char sandbox_id[64]; /* Used by a call that names none; empty for `default`. */
};

/* `groups` is a comma-separated list. Both strings may be NULL. */
MUST_USE int mcp_options_read(struct mcp_options *self, const char *groups, const char *sandbox_id, struct error *err);
/* A new array, in the table's order. `offer` is describe_offer's reply; with NULL, nothing is said of the sandbox. */
json_t *mcp_tools_list(const struct mcp_options *options, const json_t *offer);
/* NULL, with `err` filled, if no such tool is offered. */
const struct operation *mcp_tool_find(const struct mcp_options *options, const char *name, struct error *err);
const char *mcp_tool_group_name(enum tool_group group);
