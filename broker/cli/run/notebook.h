/* notebook.h: an .ipynb file as a program: its code cells in order, and the executed copy. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

/* Saved outputs make notebooks far larger than scripts. */
#define NOTEBOOK_MAX_BYTES ((size_t)256 << 20)
/* Not counting those outputs, which are never parsed. */
#define NOTEBOOK_MAX_VALUES 500000

struct notebook;

/* Whether the name ends in .ipynb, in any case. */
bool notebook_named(const char *path);
/* Takes the file's bytes as saved (nbformat 4), and forgets the outputs in it. */
struct notebook *notebook_parse(const char *data, size_t size, struct error *err);
void notebook_destroy(struct notebook **self);
#define auto_notebook __attribute__((cleanup(notebook_destroy)))

/* As its metadata gives it; NULL if it does not. */
const char *notebook_language(const struct notebook *self);

/* Before the first cell runs: adds a cell that sets `parameters` after the one tagged `parameters`, or else at the top.
 * It replaces any that an earlier run added. `language` is NULL for Python. */
MUST_USE int notebook_inject(struct notebook *self, json_t *parameters, const char *language, struct error *err);

/* Moves to the next cell that has code, prints a line of progress on stderr unless `quiet`, and returns new arguments
 * for run_code. NULL after the last. Cells tagged `skip-execution` are passed over. */
json_t *notebook_next(struct notebook *self, bool quiet);
/* Whether the current cell is one of an export that was stopped, and is now run for as long as it ran then. */
bool notebook_expects_timeout(const struct notebook *self);
/* Takes each event of the current cell's run, which gives the order of its outputs. Optional. */
void notebook_event(struct notebook *self, const json_t *event);
/* Stores the reply as the current cell's outputs. Returns whether to go on: the cell succeeded, or it raised and is
 * tagged `raises-exception` or `allows_errors` is set, or its timeout was expected. */
bool notebook_record(struct notebook *self, const json_t *reply, bool allows_errors);

/* Writes the executed copy, whole or not at all, making its folder if need be. Cells that never ran have no outputs. */
MUST_USE int notebook_save(const struct notebook *self, const char *path, struct error *err);
