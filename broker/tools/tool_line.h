/* tool_line.h: one connection from code in a sandbox to its run's tools. Each side writes one JSON object a line, and
 * the code's are hostile. They are parsed, checked and written on the thread pool. Loop thread only.
 *
 *     {id, op: "list", server?}                     {id, result: {tools: [{name, description, input_schema}],
 * servers?}} {id, op: "call", server?, name, arguments}    {id, result} or {id, error} {id, op: "cancel"} no answer;
 * the request with that id is withdrawn
 *
 * A line can call only the tools that it has been offered. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

#define TOOL_LINE_BYTES ((size_t)8 << 20)

struct tool_line;

/* The line may be destroyed from either. */
struct tool_line_events {
    /* `request` is borrowed. If it has a `name`, that tool was offered, and `arguments` fit its schema. */
    void (*request)(void *arg, int64_t id, json_t *request, size_t size);
    /* The code has hung up, or broken the rules above. */
    void (*closed)(void *arg);
};

/* Takes `fd`. */
struct tool_line *tool_line_new(uv_loop_t *loop, int fd, const struct tool_line_events *events, void *arg);
void tool_line_destroy(struct tool_line **self);

/* `server` is "" for the run's own tools. Their schemas are referenced, and must not change. */
void tool_line_offer(struct tool_line *self, const char *server, const json_t *tools);
/* While it is held, no request comes. It also holds itself while the code leaves answers unread. */
void tool_line_hold(struct tool_line *self, bool held);
/* References `result`, which must not change afterwards. */
void tool_line_answer(struct tool_line *self, int64_t id, const json_t *result);
void tool_line_refuse(struct tool_line *self, int64_t id, const json_t *message);
