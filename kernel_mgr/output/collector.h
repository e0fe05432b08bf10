/* collector.h: the messages of one execution, collapsed into a reply in bounded memory. The caller decides which
 * messages belong to the execution and when it is over. Their content may be anything. */
#pragma once

#include "base/clip.h"
#include "base/output_stream.h"
#include "jmsg/message.h"
#include "kernel_mgr/output/outcome.h"

#define COLLECTOR_STREAM_BYTES ((size_t)1 << 20)
#define COLLECTOR_RESULTS_BYTES ((size_t)32 << 20)

/* A zero takes the default above. */
struct collector_limits {
    size_t stream_bytes;  /* For each stream, each result's plain text, and an exception's value and traceback. */
    size_t results_bytes; /* For all results together. The first and the last are kept. */
};

/* Each is optional, runs inside the call that adds the output, and must not destroy the collector. */
struct collector_listener {
    /* Valid UTF-8, uncut. */
    void (*text)(void *arg, enum output_stream stream, const char *text, size_t size);
    /* A result as it first appears, and again after each update. Take a reference to keep it; never change it. */
    void (*result)(void *arg, json_t *result);
    void *arg;
};

struct collector;

/* Copies both arguments, which may be NULL. */
struct collector *collector_new(const struct collector_limits *limits, const struct collector_listener *listener);
void collector_destroy(struct collector **self);

/* From now on a result with a display id has it as `display_id`, and the outcome lists the last update for each id,
 * whichever execution made that display. */
void collector_name_displays(struct collector *self);

/* Takes an iopub message or the execute_reply, in either order, and ignores types that it has no use for. */
void collector_add(struct collector *self, struct jmsg *message);
/* Takes stream text with no message around it. It must be valid UTF-8: see utf8_decoder. */
void collector_add_text(struct collector *self, enum output_stream stream, const char *text, size_t size);
/* Sets an error whose source is the broker. It replaces the code's own, but keeps that traceback, which shows where
 * the cell was. A later call replaces an earlier one. */
void collector_set_error(struct collector *self, const char *name, const char *value);
/* Records that output was lost before it got here. */
void collector_set_truncated(struct collector *self);

/* The name of the error so far, or NULL. */
const char *collector_error_name(const struct collector *self);
/* The stream so far, for reading by offset. After a clear_output it starts again from offset 0. */
const struct clip *collector_stream(const struct collector *self, enum output_stream stream);
/* A new outcome with the output so far. Its notices are the kernel's (metadata.cellblock of its reply) and the
 * collector's own. */
struct run_outcome collector_outcome(const struct collector *self);

/* The stream that a `stream` message names. */
enum output_stream output_stream_of(const struct jmsg *message);
