#include "broker/doors/rest/rest_call.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/doors/exchange.h"
#include "broker/doors/rest/routes.h"

#include <string.h>

/* A reader that is further behind than this misses output. */
#define MAX_BACKLOG_BYTES ((size_t)4 << 20)
/* The same for a reader that the code waits for. Only what comes as messages, such as results, can run ahead of it. */
#define MAX_LOSSLESS_BACKLOG_BYTES ((size_t)48 << 20)
#define MAX_IDEMPOTENCY_KEY_BYTES 255

struct skipped {
    json_int_t stdout_bytes, stderr_bytes, results;
};

struct rest_call {
    struct exchange exchange;
    const struct operation *operation;
    struct skipped skipped;
    bool lossless;
    struct timer *long_wait;
};

static struct rest_call *of_exchange(struct exchange *exchange)
{
    return container_of(exchange, struct rest_call, exchange);
}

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

static int gather_arguments(const struct rest_call *self, json_t *body, json_t *args, struct error *err)
{
    const struct operation *operation = self->operation;
    json_auto_t *params = json_object();
    route_match(operation->route, http_raw_path(self->exchange.request), params);
    const char *name;
    json_t *value;
    json_object_foreach (params, name, value)
        json_object_set_new(args, name, typed_value(operation, name, value));

    size_t index;
    json_t *pair;
    json_array_foreach (http_query_pairs(self->exchange.request), index, pair) {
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
    return 0;
}

static int read_options(const struct rest_call *self, struct exchange_options *options, struct error *err)
{
    const struct http_request *request = self->exchange.request;
    const char *key = http_method_is(request, "POST") ? http_header(request, "Idempotency-Key") : NULL;
    *options = (struct exchange_options){
        .idempotency_key = key,
        .uploads = self->operation->flags & OP_UPLOADS,
        .upload_size = http_body_size(request),
        .downloads = self->operation->flags & OP_DOWNLOADS,
    };
    if (key && (!*key || strlen(key) > MAX_IDEMPOTENCY_KEY_BYTES))
        return error_set(err, ERR_INVALID, "Idempotency-Key must have 1 to %d bytes", MAX_IDEMPOTENCY_KEY_BYTES);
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

static void start_call(struct exchange *exchange, json_t *body)
{
    struct rest_call *self = of_exchange(exchange);
    struct error err;
    struct exchange_options options;
    json_auto_t *args = json_object();
    if (read_options(self, &options, &err) < 0 || gather_arguments(self, body, args, &err) < 0)
        http_refuse(exchange->request, &err);
    else
        exchange_call(exchange, self->operation->name, take_ptr(&args), &options);
}

static void release(struct exchange *exchange)
{
    timer_destroy(&of_exchange(exchange)->long_wait);
    free(of_exchange(exchange));
}

static void send_whole(struct exchange *exchange, int status, const json_t *reply)
{
    const json_t *raw = json_object_get(reply, "$raw");
    if (http_has_replied(exchange->request))
        http_stream_end(exchange->request);
    else if (raw)
        http_reply(exchange->request, status, json_get_text(reply, "$content_type"), json_string_value(raw),
                   json_string_length(raw));
    else
        http_reply_json(exchange->request, status, reply);
}

/* Not before the work starts or has waited long, so that a call refused in the queue still gets its own status. */
static void open_stream(struct http_request *request, int status)
{
    static const char keepalive[] = "{\"type\":\"keepalive\"}\n";
    if (http_has_replied(request))
        return;
    http_stream_begin(request, status, NDJSON_TYPE, -1);
    http_stream_keep_alive(request, keepalive, sizeof keepalive - 1, 0);
}

/* A proxy would give up on a reply that has not begun. */
static void on_long_wait(void *arg)
{
    open_stream(((struct rest_call *)arg)->exchange.request, 200);
}

static void note_accepted(struct rest_call *self)
{
    if (!self->long_wait)
        self->long_wait = timer_new(self->exchange.broker->loop, on_long_wait, self);
    timer_start(self->long_wait, http_keep_alive_ms(self->exchange.request));
}

static void report_skipped(struct exchange *exchange)
{
    struct skipped *skipped = &of_exchange(exchange)->skipped;
    if (skipped->stdout_bytes + skipped->stderr_bytes + skipped->results == 0)
        return;
    json_auto_t *line = json_pack("{ss sI sI sI}", "type", "skipped", "stdout_bytes", skipped->stdout_bytes,
                                  "stderr_bytes", skipped->stderr_bytes, "results", skipped->results);
    http_stream_json_line(exchange->request, line);
    *skipped = (struct skipped){ 0 };
}

/* The stream of a run or a command has a fixed set of lines. Watches and processes have more, and can be paused. */
static void pass_event(struct rest_call *self, const json_t *event)
{
    if (schema_find(self->operation->fields, "background"))
        return;
    http_stream_json_line(self->exchange.request, event);
    exchange_hold_if_full(&self->exchange);
}

static void stream_event(struct exchange *exchange, const json_t *event)
{
    struct rest_call *self = of_exchange(exchange);
    struct skipped *skipped = &self->skipped;
    const char *type = json_get_text(event, "type");
    json_int_t *tally = strcmp(type, "stdout") == 0   ? &skipped->stdout_bytes
                        : strcmp(type, "stderr") == 0 ? &skipped->stderr_bytes
                        : strcmp(type, "result") == 0 ? &skipped->results
                                                      : NULL;
    if (strcmp(type, "accepted") == 0) {
        note_accepted(self);
        return;
    }
    open_stream(exchange->request, 200);
    if (!tally) {
        pass_event(self, event);
        return;
    }
    /* Once behind, skip until the reader has caught up: one long gap is easier to use than many short ones. */
    bool skipping = skipped->stdout_bytes + skipped->stderr_bytes + skipped->results > 0;
    size_t max_backlog = self->lossless ? MAX_LOSSLESS_BACKLOG_BYTES : MAX_BACKLOG_BYTES;
    if (skipping || http_stream_queued(exchange->request) > max_backlog)
        *tally += tally == &skipped->results ? 1 : (json_int_t)json_string_length(json_object_get(event, "text"));
    else
        http_stream_json_line(exchange->request, event);
    if (self->lossless)
        exchange_hold_if_full(exchange);
}

static void stream_done(struct exchange *exchange, int status, const json_t *reply)
{
    open_stream(exchange->request, status);
    report_skipped(exchange);
    json_auto_t *line = json_pack("{ss}", "type", "done");
    json_object_update_missing(line, (json_t *)reply);
    http_stream_end_with_json(exchange->request, line);
}

static void stream_failed(struct exchange *exchange, const struct error *err)
{
    if (!http_has_replied(exchange->request)) {
        http_refuse(exchange->request, err);
        return;
    }
    json_auto_t *refusal = json_refusal(err);
    json_object_set_new(refusal, "status", json_integer(error_http_status(err)));
    stream_done(exchange, 200, refusal);
}

static const struct exchange_hooks whole_hooks = { .json = start_call, .done = send_whole, .release = release };
static const struct exchange_hooks stream_hooks = {
    .json = start_call,
    .event = stream_event,
    .done = stream_done,
    .failed = stream_failed,
    .drained = report_skipped,
    .release = release,
};

void rest_call_begin(struct broker *broker, struct http_request *request, const struct operation *operation)
{
    struct rest_call *self = xnew(struct rest_call);
    self->operation = operation;
    self->lossless = http_header_has(request, "Prefer", LOSSLESS_PREFERENCE);
    bool streams = (operation->flags & OP_STREAMS) && http_header_has(request, "Accept", NDJSON_TYPE);
    exchange_begin(&self->exchange, broker, request, "rest", streams ? &stream_hooks : &whole_hooks);
    if (!exchange_authenticate(&self->exchange, http_api_key(request)))
        return;
    struct error err;
    if (http_body_size(request) != 0 && check_body_is_plain(request, &err) < 0)
        http_refuse(request, &err);
    else if (operation->flags & OP_UPLOADS)
        start_call(&self->exchange, NULL);
    else
        http_read_json(request, 0);
}
