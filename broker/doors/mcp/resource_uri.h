/* resource_uri.h: a sandbox's file as an MCP resource, cellblock://SANDBOX_ID/ABSOLUTE_PATH. Pure. */
#pragma once

#include <jansson.h>

#define RESOURCE_SCHEME "cellblock://"

/* A new {uri, name, mimeType?}. `path` is as an operation takes it. */
json_t *resource_describe(const char *sandbox_id, const char *path);
/* A new {sandbox_id, path}, or NULL if `uri` is not one of ours. */
json_t *resource_locate(const char *uri);
/* By the name's ending; NULL if that is unknown. */
const char *resource_media_type(const char *path);
