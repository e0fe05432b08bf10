#include "kernel_mgr/output/collector.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "jmsg/wire.h"
#include "kernel_mgr/output/collector_results.h"

#include <string.h>

#define ERROR_NAME_BYTES 256

struct collector {
    struct collector_listener listener;
    struct clip streams[OUTPUT_STREAM_COUNT];
    struct results results, updates;
    bool clear_on_output;
    bool truncated;
    json_t *code_error, *broker_error;
    bool code_error_is_final; /* It came in the reply, which outranks what was published on the way. */
    json_t *execution_count;
    struct notices notices;
    json_t *pages; /* Help texts. They follow the other results, whether the reply came early or late. */
};

enum output_stream output_stream_of(const struct jmsg *message)
{
    const char *name = json_get_text(message->content, "name");
    return name && strcmp(name, "stderr") == 0 ? OUTPUT_STDERR : OUTPUT_STDOUT;
}

struct collector *collector_new(const struct collector_limits *limits, const struct collector_listener *listener)
{
    struct collector_limits chosen = {
        .stream_bytes = limits && limits->stream_bytes ? limits->stream_bytes : COLLECTOR_STREAM_BYTES,
        .results_bytes = limits && limits->results_bytes ? limits->results_bytes : COLLECTOR_RESULTS_BYTES,
    };
    struct collector *self = xnew(struct collector);
    if (listener)
        self->listener = *listener;
    for (enum output_stream stream = 0; stream < OUTPUT_STREAM_COUNT; stream++)
        self->streams[stream].limit = chosen.stream_bytes;
    results_init(&self->results, &chosen);
    results_init(&self->updates, &chosen);
    self->pages = json_array();
    return self;
}

void collector_name_displays(struct collector *self)
{
    self->results.shows_ids = self->updates.shows_ids = true;
}

static void clear_output(struct collector *self)
{
    for (enum output_stream stream = 0; stream < OUTPUT_STREAM_COUNT; stream++)
        clip_free(&self->streams[stream]);
    results_clear(&self->results);
    self->clear_on_output = false;
}

void collector_destroy(struct collector **self)
{
    struct collector *collector = take_ptr(self);
    if (!collector)
        return;
    clear_output(collector);
    results_clear(&collector->updates);
    json_decref(collector->code_error);
    json_decref(collector->broker_error);
    json_decref(collector->execution_count);
    notices_free(&collector->notices);
    json_decref(collector->pages);
    free(collector);
}

static void before_output(struct collector *self)
{
    if (self->clear_on_output)
        clear_output(self);
}

static void announce(const struct collector *self, json_t *result)
{
    if (result && self->listener.result)
        self->listener.result(self->listener.arg, result);
}

void collector_add_text(struct collector *self, enum output_stream stream, const char *text, size_t size)
{
    if (size == 0)
        return;
    before_output(self);
    clip_append(&self->streams[stream], text, size);
    if (self->listener.text)
        self->listener.text(self->listener.arg, stream, text, size);
}

/* A string, or a list of lines, as one clipped string without colour codes. */
static json_t *plain_text(struct collector *self, const json_t *value, size_t limit)
{
    auto_buffer struct buffer plain = { 0 };
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *line = json_is_array(value) ? json_array_get(value, i) : value;
        if (i > 0)
            buffer_append_text(&plain, "\n");
        if (json_is_string(line))
            terminal_strip_escapes(&plain, json_string_value(line), json_string_length(line));
    }
    auto_buffer struct buffer clipped = { 0 };
    self->truncated |= clip_text(&clipped, buffer_text(&plain), plain.size, limit);
    return json_bytes(buffer_text(&clipped), clipped.size);
}

/* Some kernels put the whole message where its name belongs, and repeat it as the value. */
static json_t *error_of(struct collector *self, const json_t *content)
{
    size_t limit = self->results.limits.stream_bytes;
    json_auto_t *given = plain_text(self, json_object_get(content, "ename"), limit);
    json_auto_t *value = plain_text(self, json_object_get(content, "evalue"), limit);
    const char *name = json_string_value(given);
    size_t size = json_string_length(given);
    const char *colon = strstr(name, ": ");
    if (colon || strchr(name, '\n') || size > ERROR_NAME_BYTES) {
        size = colon && colon <= name + strcspn(name, " \n") && colon <= name + ERROR_NAME_BYTES
                   ? (size_t)(colon - name)
                   : 0;
        if (json_string_length(value) == 0 || json_equal(given, value))
            json_string_set(value, size > 0 ? colon + strlen(": ") : name);
    }
    return json_pack("{so sO so ss}", "name", size > 0 ? json_bytes(name, size) : json_string("Error"), "value", value,
                     "traceback", plain_text(self, json_object_get(content, "traceback"), limit), "source", "code");
}

static void replace(json_t **slot, json_t *value)
{
    json_decref(*slot);
    *slot = value;
}

static void on_count(struct collector *self, struct jmsg *message)
{
    json_t *count = json_object_get(message->content, "execution_count");
    if (json_is_integer(count))
        replace(&self->execution_count, json_incref(count));
}

static void on_stream(struct collector *self, struct jmsg *message)
{
    const json_t *text = json_object_get(message->content, "text");
    collector_add_text(self, output_stream_of(message), json_string_value(text), json_string_length(text));
}

static const char *display_id_of(const struct jmsg *message)
{
    return json_get_text(json_object_get(message->content, "transient"), "display_id");
}

/* A new display updates the earlier ones of its id, too. */
static void note_update(struct collector *self, json_t *bundle, const char *id)
{
    if (id && self->updates.shows_ids && !results_update(&self->updates, bundle, id))
        results_add(&self->updates, bundle, false, id);
}

static void on_display(struct collector *self, struct jmsg *message)
{
    json_t *bundle = json_object_get(message->content, "data");
    const char *id = display_id_of(message);
    /* An empty display with an id keeps a place for updates; without one it shows nothing. */
    if (json_object_size(bundle) == 0 && !id)
        return;
    before_output(self);
    note_update(self, bundle, id);
    announce(self, results_add(&self->results, bundle, jmsg_is(message, "execute_result"), id));
}

static void on_update(struct collector *self, struct jmsg *message)
{
    note_update(self, json_object_get(message->content, "data"), display_id_of(message));
    announce(self, results_update(&self->results, json_object_get(message->content, "data"), display_id_of(message)));
}

static void on_clear(struct collector *self, struct jmsg *message)
{
    if (json_get_bool(message->content, "wait"))
        self->clear_on_output = true;
    else
        clear_output(self);
}

/* A pending clear is left pending: what was shown last helps to explain the failure. */
static void on_error(struct collector *self, struct jmsg *message)
{
    if (!self->code_error_is_final)
        replace(&self->code_error, error_of(self, message->content));
}

static void take_status(struct collector *self, const json_t *content)
{
    const char *status = json_get_text(content, "status");
    if (!status || strcmp(status, "ok") == 0)
        return;
    if (strcmp(status, "error") != 0) {
        collector_set_error(self, "Aborted", "The kernel dropped the request without running it.");
        return;
    }
    /* Some kernels describe the error only where they publish it. */
    self->code_error_is_final = json_array_size(json_object_get(content, "traceback")) > 0;
    if (self->code_error_is_final || !self->code_error)
        replace(&self->code_error, error_of(self, content));
}

static void take_pages(struct collector *self, const json_t *payloads)
{
    json_auto_t *texts = json_array();
    for (size_t i = 0; i < json_array_size(payloads); i++) {
        const json_t *payload = json_array_get(payloads, i);
        const char *source = json_get_text(payload, "source");
        if (source && strcmp(source, "page") == 0)
            json_array_append(texts, json_object_get(json_object_get(payload, "data"), "text/plain"));
    }
    if (json_array_size(texts) == 0)
        return;
    json_t *text = plain_text(self, texts, self->results.limits.stream_bytes);
    replace(&self->pages, json_pack("[{so sb}]", "text", text, "is_main_result", false));
    announce(self, json_array_get(self->pages, 0));
}

static void on_reply(struct collector *self, struct jmsg *message)
{
    on_count(self, message);
    take_status(self, message->content);
    take_pages(self, json_object_get(message->content, "payload"));

    const json_t *ours = json_object_get(message->metadata, "cellblock");
    self->truncated |= json_get_bool(ours, "truncated");
    self->truncated |= notices_add_from_kernel(&self->notices, json_object_get(ours, "notices"));
}

static const struct {
    const char *type;
    void (*handle)(struct collector *self, struct jmsg *message);
} handlers[] = {
    { "stream", on_stream },        { "execute_input", on_count },        { "execute_result", on_display },
    { "display_data", on_display }, { "update_display_data", on_update }, { "clear_output", on_clear },
    { "error", on_error },          { "execute_reply", on_reply },
};

void collector_add(struct collector *self, struct jmsg *message)
{
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (jmsg_is(message, handlers[i].type)) {
            self->truncated |= jmsg_content_dropped(message) != NULL;
            handlers[i].handle(self, message);
            return;
        }
    }
}

void collector_set_error(struct collector *self, const char *name, const char *value)
{
    replace(&self->broker_error, json_pack("{so so ss ss}", "name", json_text(name), "value", json_text(value),
                                           "traceback", "", "source", "broker"));
}

void collector_set_truncated(struct collector *self)
{
    self->truncated = true;
}

const char *collector_error_name(const struct collector *self)
{
    return json_get_text(self->broker_error ? self->broker_error : self->code_error, "name");
}

const struct clip *collector_stream(const struct collector *self, enum output_stream stream)
{
    return &self->streams[stream];
}

static json_t *final_error(const struct collector *self)
{
    if (!self->broker_error)
        return json_incref(self->code_error);
    json_t *error = json_copy(self->broker_error);
    if (self->code_error)
        json_object_set(error, "traceback", json_object_get(self->code_error, "traceback"));
    return error;
}

struct run_outcome collector_outcome(const struct collector *self)
{
    const struct clip *out = &self->streams[OUTPUT_STDOUT];
    const struct clip *errors = &self->streams[OUTPUT_STDERR];
    struct run_outcome outcome = { .results = results_json(&self->results),
                                   .stdout_text = clip_json(out),
                                   .stderr_text = clip_json(errors),
                                   .error = final_error(self),
                                   .error_is_ours = self->broker_error,
                                   .execution_count = json_incref(self->execution_count),
                                   .truncated = self->truncated || self->results.omitted > 0 || self->results.cut ||
                                                clip_truncated(out) || clip_truncated(errors) };
    json_array_extend(outcome.results, self->pages);
    if (self->updates.shows_ids)
        outcome.display_updates = results_json(&self->updates);
    notices_extend(&outcome.notices, &self->notices);
    if (self->results.omitted > 0)
        notices_add(&outcome.notices, NOTICE_RESULTS_LEFT_OUT,
                    "Results past the limit of %zu bytes were left out, %zu in all.",
                    self->results.limits.results_bytes, self->results.omitted);
    return outcome;
}
