#include "jmsg/nbformat.h"

#include "base/json.h"

json_t *nbformat_stream(const char *name, const char *text, size_t size)
{
    return json_pack("{ss ss so}", "output_type", "stream", "name", name, "text", json_bytes(text, size));
}

json_t *nbformat_rich(json_t *data, json_t *metadata, json_t *execution_count)
{
    json_auto_t *given = metadata;
    return json_pack("{ss so so so*}", "output_type", execution_count ? "execute_result" : "display_data", "data", data,
                     "metadata", json_is_object(given) ? json_incref(given) : json_object(), "execution_count",
                     execution_count);
}

static json_t *string_or_empty(json_t *value)
{
    json_auto_t *given = value;
    return json_is_string(given) ? json_incref(given) : json_string("");
}

json_t *nbformat_error(json_t *name, json_t *value, json_t *traceback, bool unrelated)
{
    name = string_or_empty(name);
    value = string_or_empty(value);
    json_t *lines = json_array();
    for (size_t i = 0; i < json_array_size(traceback); i++)
        if (json_is_string(json_array_get(traceback, i)))
            json_array_append(lines, json_array_get(traceback, i));
    json_decref(traceback);
    if (unrelated || json_array_size(lines) == 0)
        json_array_append_new(lines, json_textf("%s: %s", json_string_value(name), json_string_value(value)));
    return json_pack("{ss so so so}", "output_type", "error", "ename", name, "evalue", value, "traceback", lines);
}

json_t *nbformat_markdown_cell(json_t *id, json_t *source)
{
    return json_pack("{ss so s{} so}", "cell_type", "markdown", "id", id, "metadata", "source", source);
}

json_t *nbformat_code_cell(json_t *id, json_t *source, json_t *metadata, json_t *execution_count, json_t *outputs)
{
    return json_pack("{ss so so so so so}", "cell_type", "code", "id", id, "metadata", metadata, "source", source,
                     "execution_count", execution_count, "outputs", outputs);
}

json_t *nbformat_notebook(json_t *cells, json_t *metadata)
{
    return json_pack("{so so si si}", "cells", cells, "metadata", metadata, "nbformat", 4, "nbformat_minor", 5);
}
