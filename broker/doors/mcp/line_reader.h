/* line_reader.h: MCP messages, one a line. A line that cannot be taken is refused under the ids of its requests,
 * wherever in it they stand, since a client waits for ever on an error that has none. It does no I/O. */
#pragma once

#include <jansson.h>

#define MCP_MAX_LINE_BYTES ((size_t)8 << 20)

struct line_reader;

/* All is borrowed. */
struct line_reader_hooks {
    void (*message)(void *arg, json_t *message, const char *line, size_t size);
    /* The line to send back, with its line end. */
    void (*refusal)(void *arg, const char *line, size_t size);
};

struct line_reader *line_reader_new(const struct line_reader_hooks *hooks, void *arg);
void line_reader_feed(struct line_reader *self, const char *data, size_t size);
/* At the end of the input. */
void line_reader_finish(struct line_reader *self);
void line_reader_destroy(struct line_reader **self);
