/* nbformat.h: the parts of a notebook, in nbformat 4.5. Each function returns a new object and steals its JSON
 * arguments. Kernels may send anything, so what does not fit the schema is left out or replaced. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* `name` is "stdout" or "stderr". */
json_t *nbformat_stream(const char *name, const char *text, size_t size);
/* `data` is a MIME bundle that already fits the schema. With an `execution_count` (an integer or JSON null) it is the
 * cell's result; with NULL, a display. */
json_t *nbformat_rich(json_t *data, json_t *metadata, json_t *execution_count);
/* Frontends show only the traceback, a list of lines. So "name: value" is added to one that is empty or `unrelated`. */
json_t *nbformat_error(json_t *name, json_t *value, json_t *traceback, bool unrelated);

json_t *nbformat_markdown_cell(json_t *id, json_t *source);
json_t *nbformat_code_cell(json_t *id, json_t *source, json_t *metadata, json_t *execution_count, json_t *outputs);
json_t *nbformat_notebook(json_t *cells, json_t *metadata);
