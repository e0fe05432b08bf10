/* JSON in a reply. Writing out tens of megabytes takes long enough to stall other calls, so the pool does that. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/internal.h"

/* A few milliseconds of writing. */
#define INLINE_BYTES ((size_t)256 << 10)
#define BYTES_PER_VALUE 16

struct dump_job {
    struct http_request *request; /* NULL once it has closed. */
    json_t *value;
    struct buffer text;
};

/* Stops counting once it is past INLINE_BYTES. */
static void add_size(json_t *value, size_t *total)
{
    *total += BYTES_PER_VALUE + json_string_length(value);
    for (size_t i = 0; i < json_array_size(value) && *total <= INLINE_BYTES; i++)
        add_size(json_array_get(value, i), total);
    for (void *at = json_object_iter(value); at && *total <= INLINE_BYTES; at = json_object_iter_next(value, at))
        add_size(json_object_iter_value(at), total);
}

static bool is_large(const json_t *value)
{
    size_t total = 0;
    add_size((json_t *)value, &total);
    return total > INLINE_BYTES;
}

static void dump(void *arg)
{
    struct dump_job *job = arg;
    json_append(&job->text, job->value, 0);
    buffer_append_text(&job->text, "\n");
    json_decref(job->value);
}

static void send_dumped(void *arg)
{
    auto_free struct dump_job *job = arg;
    auto_buffer struct buffer text = job->text;
    if (!job->request)
        return;
    job->request->reply.dumping = NULL;
    http_stream_write(job->request, text.data, text.size);
    http_stream_end(job->request);
}

void http_stream_end_with_json(struct http_request *self, const json_t *value)
{
    if (self->reply.state != REPLY_STREAMING || self->reply.dumping)
        return;
    if (!is_large(value)) {
        http_stream_json_line(self, value);
        http_stream_end(self);
        return;
    }
    struct dump_job *job = self->reply.dumping = xnew(struct dump_job);
    /* Copying is many times quicker than escaping, and leaves the caller free to change the original. */
    *job = (struct dump_job){ .request = self, .value = json_deep_copy(value) };
    pool_run(self->server->loop, dump, send_dumped, job);
}

void http_reply_json(struct http_request *self, int status, const json_t *body)
{
    if (http_has_replied(self))
        return;
    if (body && is_large(body)) {
        http_stream_begin(self, status, "application/json", -1);
        http_stream_end_with_json(self, body);
        return;
    }
    auto_buffer struct buffer text = { 0 };
    if (body) {
        json_append(&text, body, 0);
        buffer_append_text(&text, "\n");
    }
    http_reply(self, status, body ? "application/json" : NULL, text.data, text.size);
}

void http_json_reply_abandon(struct http_reply *self)
{
    if (self->dumping)
        self->dumping->request = NULL;
}
