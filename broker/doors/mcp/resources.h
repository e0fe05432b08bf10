/* resources.h: one resources/list or resources/read, made of the file operations. Loop thread only. */
#pragma once

#include "broker/doors/chain.h"
#include "broker/doors/mcp/tools.h"

struct resource_call;

/* Once, last, with a new result or with `err`. It may destroy the call, and never runs inside these functions. */
typedef void resource_done_fn(void *arg, json_t *result, const struct error *err);

/* These branch off `client`. The first lists the workspace of the connection's sandbox; `cursor` may be NULL. */
struct resource_call *resource_list_new(const struct chain *client, const struct mcp_options *options, json_t *cursor,
                                        resource_done_fn *done, void *arg);
/* Returns NULL if `uri` is not one of ours. */
struct resource_call *resource_read_new(const struct chain *client, const char *uri, resource_done_fn *done, void *arg);
void resource_call_destroy(struct resource_call **self);

/* A new result. */
json_t *resource_templates(void);
