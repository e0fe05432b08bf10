#include "broker/cli/run/notebook_outputs.h"

#include "base/json.h"
#include "jmsg/nbformat.h"
#include "kernel_mgr/output/collector_bundle.h"

#include <string.h>

#define MAX_STEPS 100000

enum source { FROM_STDOUT, FROM_STDERR, FROM_RESULTS, SOURCE_COUNT };

static const struct {
    const char *event, *field;
} sources[SOURCE_COUNT] = { { "stdout", "stdout" }, { "stderr", "stderr" }, { "result", "results" } };

struct step {
    enum source source;
    size_t amount; /* Bytes of a stream, or a number of results. */
};

static size_t step_count(const struct output_order *self)
{
    return self->steps.size / sizeof(struct step);
}

static struct step *step_at(const struct output_order *self, size_t index)
{
    return (struct step *)(void *)self->steps.data + index;
}

void output_order_add(struct output_order *self, const json_t *event)
{
    const char *type = json_get_text(event, "type");
    size_t count = step_count(self);
    for (enum source source = 0; type && source < SOURCE_COUNT; source++) {
        if (strcmp(type, sources[source].event) != 0)
            continue;
        struct step step = { source, source == FROM_RESULTS ? 1 : json_string_length(json_object_get(event, "text")) };
        if (count > 0 && step_at(self, count - 1)->source == source)
            step_at(self, count - 1)->amount += step.amount;
        else if (count < MAX_STEPS)
            buffer_append(&self->steps, &step, sizeof(step));
    }
}

void output_order_free(struct output_order *self)
{
    buffer_free(&self->steps);
}

static size_t amount_in(const json_t *reply, enum source source)
{
    const json_t *value = json_object_get(reply, sources[source].field);
    return source == FROM_RESULTS ? json_array_size(value) : json_string_length(value);
}

static bool order_fits(const struct output_order *order, const json_t *reply)
{
    size_t totals[SOURCE_COUNT] = { 0 };
    for (size_t i = 0; i < step_count(order); i++)
        totals[step_at(order, i)->source] += step_at(order, i)->amount;
    for (enum source source = 0; source < SOURCE_COUNT; source++)
        if (totals[source] != amount_in(reply, source))
            return false;
    return true;
}

static json_t *rich_output(json_t *result, const json_t *reply, json_t *displays)
{
    json_t *count = json_get_bool(result, "is_main_result") ? json_object_get(reply, "execution_count") : NULL;
    json_t *output = nbformat_rich(bundle_from_result(result), NULL, json_incref(count));
    const char *id = json_get_text(result, "display_id");
    if (id && !json_object_get(displays, id))
        json_object_set_new(displays, id, json_array());
    if (id)
        json_array_append(json_object_get(displays, id), output);
    return output;
}

void notebook_update_displays(json_t *displays, const json_t *reply)
{
    size_t index;
    json_t *update;
    json_array_foreach (json_object_get(reply, "display_updates"), index, update) {
        const json_t *outputs = json_object_get(displays, json_get_text(update, "display_id"));
        json_auto_t *data = bundle_from_result(update);
        for (size_t i = 0; i < json_array_size(outputs); i++)
            json_object_set(json_array_get(outputs, i), "data", data);
    }
}

static void append_step(json_t *outputs, const json_t *reply, struct step step, size_t offset, json_t *displays)
{
    const json_t *value = json_object_get(reply, sources[step.source].field);
    if (step.source == FROM_RESULTS) {
        for (size_t i = offset; i < offset + step.amount; i++)
            json_array_append_new(outputs, rich_output(json_array_get(value, i), reply, displays));
    } else if (step.amount > 0) {
        json_array_append_new(
            outputs, nbformat_stream(sources[step.source].field, json_string_value(value) + offset, step.amount));
    }
}

static json_t *error_output(const json_t *error)
{
    json_t *traceback = json_object_get(error, "traceback");
    const char *source = json_get_text(error, "source");
    return nbformat_error(json_incref(json_object_get(error, "name")), json_incref(json_object_get(error, "value")),
                          json_string_length(traceback) > 0 ? json_pack("[O]", traceback) : NULL,
                          source && strcmp(source, "broker") == 0);
}

json_t *notebook_outputs(const json_t *reply, const struct output_order *order, json_t *displays)
{
    json_t *outputs = json_array();
    if (order_fits(order, reply)) {
        size_t offsets[SOURCE_COUNT] = { 0 };
        for (size_t i = 0; i < step_count(order); i++) {
            struct step step = *step_at(order, i);
            append_step(outputs, reply, step, offsets[step.source], displays);
            offsets[step.source] += step.amount;
        }
    } else {
        for (enum source source = 0; source < SOURCE_COUNT; source++)
            append_step(outputs, reply, (struct step){ source, amount_in(reply, source) }, 0, displays);
    }
    const json_t *error = json_object_get(reply, "error");
    if (json_is_object(error))
        json_array_append_new(outputs, error_output(error));
    return outputs;
}
