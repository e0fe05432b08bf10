#include "broker/doors/rest/rest_call.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/download.h"
#include "broker/doors/skipping.h"
#include "broker/doors/visit.h"
#include "broker/http/origin.h"

#include <string.h>

/* A reader that is further behind than this misses output. */
#define MAX_BACKLOG_BYTES ((size_t)4 << 20)
/* The same for a reader that the code waits for. Only what comes as messages, such as results, can run ahead of it. */
#define MAX_LOSSLESS_BACKLOG_BYTES ((size_t)48 << 20)
#define MAX_IDEMPOTENCY_KEY_BYTES 255

static int add_argument(const struct operation *operation, json_t *args, const char *name, json_t *value,
                        struct error *err)
{
    const json_t *earlier = json_object_get(args, name);
    if (!earlier)
        return json_object_set(args, name, value);
    /* In a fork, the route's `context_id` is the original and the body's is the copy. */
    auto_free char *new_name = xasprintf("new_%s", name);
    if (schema_find(operation->fields, new_name))
        return add_argument(operation, args, new_name, value, err);
    if (json_is_null(value) || json_equal(earlier, value))
        return 0;
    return error_set(err, ERR_INVALID, "%.100s: is given twice, with different values", name);
}

static json_t *typed_value(const struct operation *operation, const char *name, const json_t *text)
{
    return schema_value_from_text(schema_find(operation->fields, name), json_string_value(text));
}

static int gather_arguments(const struct visit *visit, json_t *args, struct error *err)
{
    const struct operation *operation = visit->route->operation;
    json_t *body = visit->body;
    const char *name;
    json_t *value;
    json_object_foreach (visit->params, name, value)
        json_object_set_new(args, name, typed_value(operation, name, value));

    size_t index;
    json_t *pair;
    json_array_foreach (http_query_pairs(visit->request), index, pair) {
        name = json_string_value(json_array_get(pair, 0));
        json_auto_t *typed = typed_value(operation, name, json_array_get(pair, 1));
        if (add_argument(operation, args, name, typed, err) < 0)
            return -1;
    }

    if (body && !json_is_object(body))
        return error_set(err, ERR_INVALID, "the request body must be a JSON object");
    json_object_foreach (body, name, value)
        if (add_argument(operation, args, name, value, err) < 0)
            return -1;
    if (schema_find(operation->fields, "base_url") && !json_get_text(args, "base_url")) {
        auto_free char *url = http_base_url(visit->request);
        json_object_set_new(args, "base_url", json_text(url));
    }
    return 0;
}

/* A wrapped upload would otherwise be stored with its wrapping. */
static int check_body_is_plain(const struct http_request *request, struct error *err)
{
    const char *encoding = http_header(request, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return error_set(err, ERR_INVALID, "Content-Encoding is not supported: send the bytes as they are");
    if (http_header_has(request, "Content-Type", "multipart/form-data"))
        return error_set(err, ERR_INVALID,
                         "multipart/form-data is not supported: send JSON, or a file's own bytes as curl -T does");
    return 0;
}

static void send_whole(struct visit *visit, const json_t *reply)
{
    const json_t *raw = json_object_get(reply, "$raw");
    if (http_has_replied(visit->request))
        http_stream_end(visit->request);
    else if (raw)
        http_reply(visit->request, visit->status, json_get_text(reply, "$content_type"), json_string_value(raw),
                   json_string_length(raw));
    else
        http_reply_json(visit->request, visit->status, reply);
}

struct stream {
    struct skipping skipping;
    bool lossless;
};

static void open_stream(struct visit *visit)
{
    visit_open_lines(visit, 200, 0);
}

static void report_skipped(struct visit *visit)
{
    json_auto_t *line = skipping_report(&((struct stream *)visit->state)->skipping);
    if (line)
        http_stream_json_line(visit->request, line);
}

static void stream_event(struct visit *visit, const char *type, const json_t *event)
{
    struct stream *self = visit->state;
    /* Not yet, so that a call refused in the queue still gets its own status. */
    if (strcmp(type, "accepted") == 0)
        return;
    open_stream(visit);
    /* The stream of a run or a command has a fixed set of lines. Jobs, watches and processes have more. */
    bool is_output = strcmp(type, "stdout") == 0 || strcmp(type, "stderr") == 0 || strcmp(type, "result") == 0;
    const struct operation *operation = visit->route->operation;
    bool has_fixed_lines = operation->target != TARGET_NONE && schema_find(operation->fields, "background");
    if (!is_output && strcmp(type, "tool_call") != 0 && has_fixed_lines)
        return;
    if (!skipping_takes(&self->skipping, http_stream_queued(visit->request), event)) {
        report_skipped(visit);
        http_stream_json_line(visit->request, event);
    }
    if (self->lossless || !is_output)
        visit_hold_if_full(visit);
}

static void stream_done(struct visit *visit, const json_t *reply)
{
    visit_open_lines(visit, visit->status, 0);
    report_skipped(visit);
    json_auto_t *line = json_pack("{ss}", "type", "done");
    json_object_update_missing(line, (json_t *)reply);
    http_stream_end_with_json(visit->request, line);
}

static void stream_failed(struct visit *visit, const struct error *err)
{
    if (!http_has_replied(visit->request)) {
        visit_refuse(visit, err);
        return;
    }
    json_auto_t *refusal = json_refusal(err);
    json_object_set_new(refusal, "status", json_integer(error_http_status(err)));
    stream_done(visit, refusal);
}

static struct step prepare_stream(struct visit *visit)
{
    struct stream *self = xnew(struct stream);
    self->lossless = http_header_has(visit->request, "Prefer", LOSSLESS_PREFERENCE);
    /* Once behind, it skips until the reader has caught up: one long gap is easier to use than many short ones. */
    self->skipping.start_bytes = self->lossless ? MAX_LOSSLESS_BACKLOG_BYTES : MAX_BACKLOG_BYTES;
    visit->state = self;
    visit->free_state = free;
    return (struct step){ stream_done, stream_failed, stream_event, .long_wait = open_stream,
                          .drained = report_skipped };
}

static void start_call(struct visit *visit)
{
    const struct http_request *request = visit->request;
    const struct operation *operation = visit->route->operation;
    bool streams = (operation->flags & OP_STREAMS) && http_header_has(request, "Accept", NDJSON_TYPE);
    struct step step = streams ? prepare_stream(visit) : (struct step){ .done = send_whole };
    const char *key = http_method_is(request, "POST") ? http_header(request, "Idempotency-Key") : NULL;
    step.idempotency_key = key;
    step.uploads = operation->flags & OP_UPLOADS;
    step.upload_size = http_body_size(request);
    step.downloads = operation->flags & OP_DOWNLOADS;
    if (step.downloads)
        step.event = download_begin;

    struct error err;
    json_auto_t *args = json_object();
    if (schema_find(operation->fields, "range"))
        download_add_range(request, args);
    if (key && (!*key || strlen(key) > MAX_IDEMPOTENCY_KEY_BYTES))
        visit_refuse_with(visit, ERR_INVALID, "Idempotency-Key must have 1 to %d bytes", MAX_IDEMPOTENCY_KEY_BYTES);
    else if (gather_arguments(visit, args, &err) < 0)
        visit_refuse(visit, &err);
    else
        visit_call(visit, operation->name, take_ptr(&args), step);
}

void rest_call_begin(struct visit *visit)
{
    struct error err;
    if (http_body_size(visit->request) != 0 && check_body_is_plain(visit->request, &err) < 0)
        visit_refuse(visit, &err);
    else if (visit->route->operation->flags & OP_UPLOADS)
        start_call(visit);
    else
        visit_read_json(visit, start_call);
}
