/* A history as nbformat 4.5. Kernels may send anything, so each output is rebuilt to fit the schema. */
#include "base/json.h"
#include "kernel_mgr/output/collector_bundle.h"
#include "kernel_mgr/output/history_cells.h"

#include <inttypes.h>

static json_t *strings_in(const json_t *list)
{
    json_t *strings = json_array();
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)))
            json_array_append(strings, json_array_get(list, i));
    return strings;
}

static json_t *string_at(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_string(value) ? json_incref(value) : json_string("");
}

static json_t *count_of(const struct history_cell *cell)
{
    return cell->execution_count >= 0 ? json_integer(cell->execution_count) : json_null();
}

static json_t *error_output(const json_t *content)
{
    json_t *name = string_at(content, "ename");
    json_t *value = string_at(content, "evalue");
    json_t *traceback = strings_in(json_object_get(content, "traceback"));
    /* Frontends show only the traceback. */
    if (json_array_size(traceback) == 0)
        json_array_append_new(traceback, json_textf("%s: %s", json_string_value(name), json_string_value(value)));
    return json_pack("{ss so so so}", "output_type", "error", "ename", name, "evalue", value, "traceback", traceback);
}

static json_t *output_json(const struct history_output *output)
{
    if (output->kind == KIND_STDOUT || output->kind == KIND_STDERR)
        return json_pack("{ss ss so}", "output_type", "stream", "name",
                         output->kind == KIND_STDERR ? "stderr" : "stdout", "text",
                         json_bytes(output->text, output->size));
    json_auto_t *content = json_loadb(output->text, output->size, JSON_ALLOW_NUL, NULL);
    if (output->kind == KIND_ERROR)
        return error_output(content);

    json_t *metadata = json_object_get(content, "metadata");
    json_t *rich =
        json_pack("{ss so so}", "output_type", output->kind == KIND_RESULT ? "execute_result" : "display_data", "data",
                  bundle_for_notebook(json_object_get(content, "data")), "metadata",
                  json_is_object(metadata) ? json_incref(metadata) : json_object());
    if (output->kind == KIND_RESULT)
        json_object_set_new(rich, "execution_count", count_of(output->cell));
    return rich;
}

/* Steals `id` and `text`. */
static json_t *markdown_cell(json_t *id, json_t *text)
{
    return json_pack("{ss so s{} so}", "cell_type", "markdown", "id", id, "metadata", "source", text);
}

static json_t *cell_json(const struct history_cell *cell)
{
    json_t *id = json_textf("cell-%" PRIu64, cell->number);
    json_t *text = json_bytes(cell->text, cell->size);
    if (!cell->source)
        return markdown_cell(id, text);
    json_t *outputs = json_array();
    list_each (output, &cell->outputs, struct history_output, link)
        json_array_append_new(outputs, output_json(output));
    return json_pack("{ss so s{s{ss sb}} so so so}", "cell_type", "code", "id", id, "metadata", "cellblock", "source",
                     cell->source, "truncated", cell->cut, "source", text, "execution_count", count_of(cell), "outputs",
                     outputs);
}

json_t *history_notebook(const struct history *self, const json_t *metadata)
{
    /* A copy has no text that is still pending. */
    struct history *closed = self->open ? history_copy(self) : NULL;
    const struct history *source = closed ? closed : self;
    json_t *cells = json_array();
    size_t cut_cells = 0;
    list_each (cell, &source->cells, struct history_cell, link) {
        json_array_append_new(cells, cell_json(cell));
        cut_cells += cell->cut;
    }
    history_destroy(&closed);

    bool truncated = cut_cells > 0 || self->dropped_cells > 0;
    if (truncated) {
        json_t *text = json_textf("**This history was cut** to fit %zu bytes. Earlier cells left out: %" PRIu64
                                  ". Cells below that lost output or code: %zu.",
                                  self->limit, self->dropped_cells, cut_cells);
        json_array_insert_new(cells, 0, markdown_cell(json_string("history-was-cut"), text));
    }
    json_t *all_metadata = json_is_object(metadata) ? json_deep_copy(metadata) : json_object();
    json_object_set_new(all_metadata, "cellblock", json_pack("{sb}", "truncated", truncated));
    return json_pack("{so so si si}", "cells", cells, "metadata", all_metadata, "nbformat", 4, "nbformat_minor", 5);
}
