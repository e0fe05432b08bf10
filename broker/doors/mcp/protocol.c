#include "broker/doors/mcp/protocol.h"

#include "base/encoding.h"
#include "base/json.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define META_SERVER "io.modelcontextprotocol/serverInfo"
#define CACHE_MS 300000

#define INSTRUCTIONS                                                                                                   \
    "Runs code in a confined Linux sandbox. Variables persist between run_code calls, and files in /workspace "        \
    "between all calls. Plots come back as images. There is no network unless the operator has allowed it."

/* Newest first. */
static const char *const legacy_versions[] = { "2025-11-25", "2025-06-18", MCP_BATCH_VERSION, "2024-11-05" };

static bool is_legacy_version(const char *version)
{
    for (size_t i = 0; version && i < COUNT_OF(legacy_versions); i++)
        if (strcmp(version, legacy_versions[i]) == 0)
            return true;
    return false;
}

bool rpc_is_id(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

json_t *rpc_error(const json_t *id, enum rpc_code code, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return json_pack("{ss sO* s{si so}}", "jsonrpc", "2.0", "id", rpc_is_id(id) ? id : NULL, "error", "code", code,
                     "message", json_text(message));
}

static json_t *server_info(void)
{
    return json_pack("{ss ss}", "name", "cellblock", "version", CELLBLOCK_VERSION);
}

json_t *rpc_result(const json_t *id, json_t *result, bool modern)
{
    if (modern)
        json_object_update_new(result,
                               json_pack("{ss s{so}}", "resultType", "complete", "_meta", META_SERVER, server_info()));
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
}

static const json_t *meta_of(const json_t *message)
{
    return json_object_get(json_object_get(message, "params"), "_meta");
}

const char *mcp_modern_version(const json_t *message)
{
    return json_get_text(meta_of(message), META_VERSION);
}

const char *mcp_name_of(const json_t *message)
{
    const char *method = json_get_text(message, "method");
    const json_t *params = json_object_get(message, "params");
    if (method && strcmp(method, "resources/read") == 0)
        return json_get_text(params, "uri");
    return method && strcmp(method, "tools/call") == 0 ? json_get_text(params, "name") : NULL;
}

bool mcp_has_resource_links(const char *version)
{
    return version && strcmp(version, "2025-06-18") >= 0;
}

bool mcp_is_modern(const json_t *message, const struct mcp_headers *headers)
{
    const char *method = json_get_text(message, "method");
    return json_object_get(meta_of(message), META_VERSION) || (method && strcmp(method, "server/discover") == 0) ||
           (headers && headers->version && !is_legacy_version(headers->version));
}

/* A value may be padded, or wrapped as =?base64?...?= */
static bool header_equals(const char *header, const char *expected)
{
    static const char opening[] = "=?base64?", closing[] = "?=";
    if (!header || !expected)
        return false;
    size_t size = strlen(header), wrapping = strlen(opening) + strlen(closing);
    while (size > 0 && (header[size - 1] == ' ' || header[size - 1] == '\t'))
        size--;
    auto_buffer struct buffer value = { 0 };
    if (size < wrapping || strncmp(header, opening, strlen(opening)) != 0 ||
        strncmp(header + size - strlen(closing), closing, strlen(closing)) != 0)
        buffer_append(&value, header, size);
    else if (base64_decode(&value, header + strlen(opening), size - wrapping) < 0)
        return false;
    return value.size == strlen(expected) && strcmp(buffer_text(&value), expected) == 0;
}

static json_t *mismatch(const json_t *id, const char *header)
{
    return rpc_error(id, RPC_HEADER_MISMATCH, "the %s header is missing or unlike the body", header);
}

static json_t *unsupported(const json_t *id, const char *version)
{
    json_t *response = rpc_error(id, RPC_UNSUPPORTED_VERSION, "unsupported protocol version %.40s", version);
    json_object_set_new(json_object_get(response, "error"), "data",
                        json_pack("{s[s] so}", "supported", MCP_MODERN_VERSION, "requested", json_text(version)));
    return response;
}

json_t *mcp_check_modern(const json_t *message, const struct mcp_headers *headers)
{
    const json_t *id = json_object_get(message, "id");
    const char *version = mcp_modern_version(message);
    if (!version && headers && headers->version && !is_legacy_version(headers->version) &&
        !header_equals(headers->version, MCP_MODERN_VERSION))
        return unsupported(id, headers->version);
    if (!version || !json_is_object(json_object_get(meta_of(message), META_CAPABILITIES)))
        return rpc_error(id, RPC_INVALID_PARAMS, "params._meta must hold " META_VERSION " and " META_CAPABILITIES);
    if (headers && !header_equals(headers->version, version))
        return mismatch(id, "MCP-Protocol-Version");
    if (strcmp(version, MCP_MODERN_VERSION) != 0)
        return unsupported(id, version);
    if (!headers)
        return NULL;

    const char *method = json_get_text(message, "method");
    if (!header_equals(headers->method, method))
        return mismatch(id, "Mcp-Method");
    const char *name = mcp_name_of(message);
    if (name && !header_equals(headers->name, name))
        return mismatch(id, "Mcp-Name");
    return NULL;
}

json_t *mcp_initialize_result(const json_t *params)
{
    const char *wanted = json_get_text(params, "protocolVersion");
    return json_pack("{ss s{s{} s{}} so ss}", "protocolVersion",
                     is_legacy_version(wanted) ? wanted : legacy_versions[0], "capabilities", "tools", "resources",
                     "serverInfo", server_info(), "instructions", INSTRUCTIONS);
}

static json_t *cacheable(json_t *result)
{
    json_object_update_new(result, json_pack("{si ss}", "ttlMs", CACHE_MS, "cacheScope", "private"));
    return result;
}

json_t *mcp_discover_result(void)
{
    return cacheable(json_pack("{s[s] s{s{} s{}} ss}", "supportedVersions", MCP_MODERN_VERSION, "capabilities", "tools",
                               "resources", "instructions", INSTRUCTIONS));
}

json_t *mcp_fleeting_result(json_t *result, bool modern)
{
    if (modern)
        json_object_set_new(cacheable(result), "ttlMs", json_integer(0));
    return result;
}

json_t *mcp_tools_result(json_t *tools, bool modern)
{
    json_t *result = json_pack("{so}", "tools", tools);
    return modern ? cacheable(result) : result;
}
