/* history.h: the cells that a context has run, with their outputs in order, in bounded memory. Past the limit the
 * oldest cells lose their outputs, and only then go themselves. A history belongs to one thread at a time. */
#pragma once

#include "base/error.h"
#include "kernel_mgr/output/collector.h"
#include "kernel_mgr/output/replay.h"

#define HISTORY_BYTES ((size_t)4 << 20)

struct history;

/* A limit of zero means HISTORY_BYTES. */
struct history *history_new(size_t limit_bytes);
/* Shares nothing with the original. A cell that is still open is closed in the copy. */
struct history *history_copy(const struct history *self);
void history_destroy(struct history **self);

/* Opens a cell, closing any other. `source` is a literal: "api" or "frontend". Leave silent executions out. */
void history_begin(struct history *self, const char *code, size_t size, const char *source);
/* Says who runs the open cell. `author` has any of the strings run_id, key_name, agent_id and door; it may be NULL. */
void history_sign(struct history *self, const json_t *author);
/* These add to the open cell, as their namesakes in collector.h do. With no open cell only display updates count. */
void history_add(struct history *self, struct jmsg *message);
void history_add_text(struct history *self, enum output_stream stream, const char *text, size_t size);
/* For an error of the broker's, such as a timeout. */
void history_add_error(struct history *self, const char *name, const char *value);
/* For watchers alone: no notebook has these. `outcome` is "result" or "error". */
void history_add_tool_call(struct history *self, const char *id, const char *name, const json_t *arguments);
void history_answer_tool_call(struct history *self, const char *id, const char *outcome, const json_t *value);
/* Before history_end, if the kernel has outlived the open cell. A replay skips any other. */
void history_finish(struct history *self, struct replay_step step);
void history_end(struct history *self);

/* Where the variables stand among the cells: see replay.h. */
uint64_t history_place(const struct history *self);
void history_return_to(struct history *self, uint64_t place);

/* Records an event between cells, such as "The kernel restarted: variables were lost." It exports as Markdown. */
void history_note(struct history *self, const char *text);

/* Appends a history that has no open cell, as versioned JSON. */
void history_store(const struct history *self, struct buffer *out);
/* Reads that back. The bytes may be hostile. */
struct history *history_load(const char *data, size_t size, size_t limit_bytes, struct error *err);

/* A new nbformat 4.5 notebook whose metadata is `metadata` (kernelspec, language_info; may be NULL) plus
 * `cellblock.truncated` and `.replayable`. If anything was cut, its first cell says so. This parses every output: for a
 * long history, call it on a copy, on the thread pool. */
json_t *history_notebook(const struct history *self, const json_t *metadata);

/* How far a watcher has read. Start from a zeroed struct. */
struct history_mark {
    uint64_t epoch, revision;
};

struct history_changes;

/* Copies what has changed past `mark`, and moves that on. NULL if nothing has. */
struct history_changes *history_changes_since(const struct history *self, struct history_mark *mark);
/* A new {reset, dropped, cells}, as watch_cells sends it. It parses outputs, so call it on the thread pool. */
json_t *history_changes_json(const struct history_changes *self);
void history_changes_destroy(struct history_changes **self);
