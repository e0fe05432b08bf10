/* tool_call.h: one use of a tool: the operation, then saving text that was cut and fitting images that are too large,
 * both inside the sandbox, or making a link to a file that a model cannot read. Loop thread only. */
#pragma once

#include "broker/doors/mcp/tools.h"

struct broker;
struct principal;
struct tool_call;

/* `options` is borrowed for the call's life; the rest is copied or referenced. No callback runs inside tool_call_new.
 */
struct tool_request {
    struct broker *broker;
    struct principal *principal;
    const struct mcp_options *options;
    const struct operation *operation;
    json_t *arguments;      /* May be NULL. */
    json_t *progress_token; /* NULL if no progress is wanted. */
    const char *request_id; /* Optional. */
    void (*progress)(void *arg, const json_t *params);
    /* Once, last, with a new result. It may destroy the call. */
    void (*done)(void *arg, json_t *result);
    void *arg;
};

struct tool_call *tool_call_new(const struct tool_request *request);
/* Interrupts work that is still running. */
void tool_call_destroy(struct tool_call **self);
