#include "broker/doors/e2b/execute.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/notices.h"
#include "broker/doors/e2b/planes.h"
#include "broker/doors/skipping.h"

#include <string.h>

/* The SDK sends no timeout. It hangs up instead, which interrupts the cell. */
#define LONGEST_RUN_S 86400
#define KEEPALIVE_MS 5000
/* A cell cannot be made to wait for its reader, so output is left out while this much is unsent. */
#define MAX_UNSENT_BYTES (32 << 20)
/* The SDKs hand each event on as a line, and some kernels write a line in pieces. So its end is awaited, briefly. */
#define LINE_WAIT_MS 200
#define MAX_HELD_BYTES 4096

struct execution {
    struct skipping skipping;
    const char *held_stream; /* A literal. */
    struct buffer held;
    struct timer *line_wait;
};

static void execution_free(void *state)
{
    auto_free struct execution *self = state;
    timer_destroy(&self->line_wait);
    buffer_free(&self->held);
}

/* Older SDKs corrupt a character that is split between two reads, so only ASCII is sent. */
static void send_line(struct visit *visit, json_t *event)
{
    visit_open_lines(visit, 200, KEEPALIVE_MS);
    auto_buffer struct buffer line = { 0 };
    json_append(&line, event, JSON_ENSURE_ASCII);
    buffer_append_text(&line, "\n");
    http_stream_write(visit->request, line.data, line.size);
    json_decref(event);
}

/* Sends the headers: the SDK starts the cell's timeout when it has them. */
static void open_stream(struct visit *visit)
{
    send_line(visit, json_pack("{ss}", "type", "keepalive"));
}

static void send_text(struct visit *visit, const char *stream, json_t *text)
{
    char now[TIMESTAMP_SIZE];
    clock_format(now, clock_unix_us());
    send_line(visit, json_pack("{ss so ss}", "type", stream, "text", text, "timestamp", now));
}

static void release_held_text(void *arg)
{
    struct visit *visit = arg;
    struct execution *self = visit->state;
    timer_stop(self->line_wait);
    if (self->held.size > 0 && !visit->refused)
        send_text(visit, self->held_stream, json_bytes(self->held.data, self->held.size));
    buffer_free(&self->held);
}

static void add_text(struct visit *visit, const char *stream, const json_t *text)
{
    struct execution *self = visit->state;
    if (self->held.size > 0 && strcmp(stream, self->held_stream) != 0)
        release_held_text(visit);
    if (self->held.size == 0)
        timer_start(self->line_wait, LINE_WAIT_MS);
    self->held_stream = stream;
    buffer_append(&self->held, json_string_value(text), json_string_length(text));
    if (self->held.size == 0 || self->held.size > MAX_HELD_BYTES || self->held.data[self->held.size - 1] == '\n')
        release_held_text(visit);
}

static void admit_skipped_output(struct visit *visit)
{
    struct execution *self = visit->state;
    json_auto_t *skipped = skipping_report(&self->skipping);
    if (!skipped)
        return;
    release_held_text(visit);
    send_text(visit, "stderr",
              json_textf("\n[%lld bytes of output and %lld results were left out: they came faster than they were "
                         "read]\n",
                         (long long)json_get_integer(skipped, "stdout_bytes", 0) +
                             json_get_integer(skipped, "stderr_bytes", 0),
                         (long long)json_get_integer(skipped, "results", 0)));
}

static json_t *describe_result(const json_t *result)
{
    json_t *event = json_copy((json_t *)result);
    json_object_set_new(event, "type", json_string("result"));
    if (!json_object_get(event, "extra"))
        json_object_set_new(event, "extra", json_object());
    /* E2B gives the repr of a string without its quotes. */
    const char *text = json_get_text(result, "text");
    size_t size = json_string_length(json_object_get(result, "text"));
    if (size >= 2 && (text[0] == '\'' || text[0] == '"') && text[size - 1] == text[0])
        json_object_set_new(event, "text", json_stringn(text + 1, size - 2));
    return event;
}

static void on_event(struct visit *visit, const char *type, const json_t *event)
{
    struct execution *self = visit->state;
    json_t *text = json_object_get(event, "text"), *result = json_object_get(event, "result");
    if (skipping_takes(&self->skipping, http_stream_queued(visit->request), event))
        return;
    admit_skipped_output(visit);
    if (result)
        release_held_text(visit);
    if (strcmp(type, "accepted") == 0)
        open_stream(visit);
    else if (strcmp(type, "started") == 0)
        send_line(visit, json_pack("{ss sO?}", "type", "number_of_executions", "execution_count",
                                   json_object_get(event, "execution_count")));
    else if (strcmp(type, "stdout") == 0)
        add_text(visit, "stdout", text);
    else if (strcmp(type, "stderr") == 0)
        add_text(visit, "stderr", text);
    else if (strcmp(type, "result") == 0)
        send_line(visit, describe_result(result));
}

static void finish(struct visit *visit, const json_t *error)
{
    release_held_text(visit);
    if (plane_refuse_if_ended(visit))
        return;
    admit_skipped_output(visit);
    if (json_is_object(error))
        send_line(visit, json_pack("{ss sO? sO? sO?}", "type", "error", "name", json_object_get(error, "name"), "value",
                                   json_object_get(error, "value"), "traceback", json_object_get(error, "traceback")));
    send_line(visit, json_pack("{ss}", "type", "end_of_execution"));
    http_stream_end(visit->request);
}

static bool tells_of_a_loss(const json_t *reply, size_t index)
{
    static const enum notice_code losses[] = { NOTICE_RESULT_TOO_LARGE, NOTICE_RESULTS_LEFT_OUT, NOTICE_OUTPUT_MISSING,
                                               NOTICE_MESSAGE_DROPPED,  NOTICE_VARIABLES_LOST,   NOTICE_NOT_RESTORED,
                                               NOTICE_LOAD_FAILED };
    for (size_t i = 0; i < COUNT_OF(losses); i++)
        if (notice_is(reply, index, losses[i]))
            return true;
    return false;
}

/* E2B's replies have no notices, so those about lost output and variables go to stderr. */
static void admit_losses(struct visit *visit, const json_t *reply)
{
    /* With neither of these, the client asked for a restart, or the cell's own error says it. */
    bool is_news =
        json_array_size(json_object_get(reply, "notices")) > 0 || json_is_object(json_object_get(reply, "restored"));
    if (is_news && json_get_bool(reply, "state_lost")) {
        json_auto_t *line = json_string("[Some or all earlier variables and imports are gone.]\n");
        add_text(visit, "stderr", line);
    }
    size_t index = 0;
    const json_t *notice = NULL;
    json_array_foreach (json_object_get(reply, "notices"), index, notice) {
        if (tells_of_a_loss(reply, index)) {
            json_auto_t *line = json_textf("[%s]\n", json_string_value(notice));
            add_text(visit, "stderr", line);
        }
    }
}

static void on_done(struct visit *visit, const json_t *reply)
{
    admit_losses(visit, reply);
    finish(visit, json_object_get(reply, "error"));
}

/* Once the headers have gone, an error event is the only way to give the cause. */
static void on_failed(struct visit *visit, const struct error *err)
{
    if (!http_has_replied(visit->request)) {
        visit_refuse(visit, err);
        return;
    }
    json_auto_t *error =
        json_pack("{ss so ss}", "name", "ExecutionAborted", "value", json_text(err->message), "traceback", "");
    finish(visit, error);
}

void execute_code(struct visit *visit, json_t *language)
{
    const json_t *body = visit->body;
    struct execution *self = xnew(struct execution);
    self->skipping = (struct skipping){ .start_bytes = MAX_UNSENT_BYTES, .resume_bytes = MAX_UNSENT_BYTES };
    self->line_wait = timer_new(visit->chain.broker->loop, release_held_text, visit);
    visit->state = self;
    visit->free_state = execution_free;
    json_t *args =
        json_pack("{sO* sO* so* sO* si s[ssss]}", "code", json_object_get(body, "code"), "context_id",
                  json_object_get(body, "context_id"), "language", language, "env", json_object_get(body, "env_vars"),
                  "timeout_s", LONGEST_RUN_S, "extras", "data", "chart", "json", "saved_images");
    visit_call(visit, "run_code", args,
               (struct step){ .event = on_event, .done = on_done, .failed = on_failed, .long_wait = open_stream });
}
