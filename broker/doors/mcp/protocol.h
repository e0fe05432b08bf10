/* protocol.h: JSON-RPC and the rules of MCP's two eras. Pure.
 * "Legacy" revisions begin with `initialize`; in "modern" ones each request carries its version in `_meta`. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

#define MCP_MODERN_VERSION "2026-07-28"
/* The only revision with batches, and the one assumed when HTTP names none. */
#define MCP_BATCH_VERSION "2025-03-26"
#define MCP_MAX_BATCH_SIZE 32

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_NO_SUCH_RESOURCE = -32002, /* In the legacy era. The modern one says RPC_INVALID_PARAMS. */
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
    RPC_REFUSED = -31000, /* Ours: a refusal by the HTTP layer, such as a bad key. */
};

/* The HTTP headers that mirror a message. Each may be NULL. */
struct mcp_headers {
    const char *version, *method, *name;
};

/* A new response. Unless `id` is a string or an integer it is left out, since a null one breaks clients. */
PRINTF_LIKE(3, 4) json_t *rpc_error(const json_t *id, enum rpc_code code, const char *format, ...);
/* A new response that steals `result`. */
json_t *rpc_result(const json_t *id, json_t *result, bool modern);
bool rpc_is_id(const json_t *value);

/* The version in a modern message's `_meta`, or NULL. */
const char *mcp_modern_version(const json_t *message);
/* What the Mcp-Name header mirrors: a tool's name or a resource's URI. NULL if there is none. */
const char *mcp_name_of(const json_t *message);
/* `version` may be NULL, for the oldest. */
bool mcp_has_resource_links(const char *version);
/* `headers` is NULL on stdio. */
bool mcp_is_modern(const json_t *message, const struct mcp_headers *headers);
/* NULL if a modern request is in order; otherwise a new error response. */
json_t *mcp_check_modern(const json_t *message, const struct mcp_headers *headers);

/* New results. */
json_t *mcp_initialize_result(const json_t *params);
json_t *mcp_discover_result(void);
/* Marks a result as one that files may change at any moment, and returns it. */
json_t *mcp_fleeting_result(json_t *result, bool modern);
/* Steals `tools`. */
json_t *mcp_tools_result(json_t *tools, bool modern);
