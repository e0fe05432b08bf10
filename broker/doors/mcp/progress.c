#include "broker/doors/mcp/progress.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <string.h>

#define BUSY_INTERVAL_MS 200
#define SILENT_INTERVAL_MS 2000
#define TAIL_BYTES 400

struct progress {
    json_t *token;
    void (*send)(void *arg, const json_t *params);
    void *arg;
    struct timer *timer;
    uint64_t started_ms, sent_ms;
    json_int_t count;
    bool has_news;
    struct buffer tail; /* Of all the output. */
};

static json_t *describe(const struct progress *self)
{
    auto_buffer struct buffer shown = { 0 };
    terminal_final_text(&shown, buffer_text(&self->tail), self->tail.size);
    while (shown.size > 0 && strchr(" \r\n", shown.data[shown.size - 1]))
        buffer_resize(&shown, shown.size - 1);
    if (!self->has_news || shown.size == 0)
        return json_textf("running for %" PRIu64 " s", (clock_monotonic_ms() - self->started_ms) / 1000);
    const char *newline = strrchr(shown.data, '\n');
    return json_text(newline ? newline + 1 : shown.data);
}

static void report(void *arg)
{
    struct progress *self = arg;
    json_auto_t *params =
        json_pack("{sO sI so}", "progressToken", self->token, "progress", ++self->count, "message", describe(self));
    self->has_news = false;
    self->sent_ms = clock_monotonic_ms();
    timer_start(self->timer, SILENT_INTERVAL_MS);
    self->send(self->arg, params);
}

struct progress *progress_new(uv_loop_t *loop, json_t *token, void (*send)(void *arg, const json_t *params), void *arg)
{
    struct progress *self = xnew(struct progress);
    *self = (struct progress){ json_incref(token), send, arg, .started_ms = clock_monotonic_ms() };
    self->timer = timer_new(loop, report, self);
    timer_start(self->timer, SILENT_INTERVAL_MS);
    return self;
}

static size_t tail_start(const char *text, size_t size)
{
    return size > TAIL_BYTES ? utf8_ceil(text, size, size - TAIL_BYTES) : 0;
}

void progress_note_event(struct progress *self, const json_t *event)
{
    const json_t *text = json_object_get(event, "text");
    if (!json_is_string(text))
        return;
    size_t size = json_string_length(text), start = tail_start(json_string_value(text), size);
    buffer_append(&self->tail, json_string_value(text) + start, size - start);
    buffer_consume(&self->tail, tail_start(self->tail.data, self->tail.size));
    if (self->has_news)
        return;
    self->has_news = true;
    uint64_t since_ms = clock_monotonic_ms() - self->sent_ms;
    timer_start(self->timer, since_ms < BUSY_INTERVAL_MS ? BUSY_INTERVAL_MS - since_ms : 0);
}

void progress_destroy(struct progress **self)
{
    auto_free struct progress *progress = take_ptr(self);
    if (!progress)
        return;
    timer_destroy(&progress->timer);
    json_decref(progress->token);
    buffer_free(&progress->tail);
}
