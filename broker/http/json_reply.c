/* JSON in a reply. Writing out tens of megabytes takes long enough to stall other calls, so the pool does that. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/internal.h"

/* A few milliseconds of writing. */
#define INLINE_BYTES ((size_t)256 << 10)
#define BYTES_PER_VALUE 16

/* A line that is being written out, and what the door has written behind it. */
struct dump_job {
    struct list link;
    struct http_request *request; /* NULL once it has closed. */
    json_t *value;
    size_t weight;
    bool finished;
    struct buffer text; /* The pool's, until it has finished. */
    struct buffer behind;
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

static void append_line(struct buffer *out, const json_t *value)
{
    json_append(out, value, 0);
    buffer_append_text(out, "\n");
}

static void dump(void *arg)
{
    struct dump_job *job = arg;
    append_line(&job->text, job->value);
    json_decref(job->value);
}

static void job_free(struct dump_job *job)
{
    list_remove(&job->link);
    buffer_free(&job->text);
    buffer_free(&job->behind);
    free(job);
}

static void on_dumped(void *arg)
{
    struct dump_job *finished = arg;
    struct http_request *request = finished->request;
    finished->finished = true;
    if (!request) {
        job_free(finished);
        return;
    }
    list_each (job, &request->reply.dumps, struct dump_job, link) {
        if (!job->finished)
            break;
        request->reply.held_bytes -= job->weight + job->behind.size;
        http_reply_enqueue(request, job->text.data, job->text.size);
        http_reply_enqueue(request, buffer_text(&job->behind), job->behind.size);
        job_free(job);
    }
}

bool http_json_reply_holds(struct http_reply *self, const void *data, size_t size)
{
    if (list_empty(&self->dumps))
        return false;
    buffer_append(&container_of(self->dumps.previous, struct dump_job, link)->behind, data, size);
    self->held_bytes += size;
    return true;
}

void http_stream_json_line(struct http_request *self, const json_t *value)
{
    if (self->reply.state != REPLY_STREAMING)
        return;
    if (!is_large(value)) {
        auto_buffer struct buffer line = { 0 };
        append_line(&line, value);
        http_stream_write(self, line.data, line.size);
        return;
    }
    struct dump_job *job = xnew(struct dump_job);
    /* Copying is many times quicker than escaping, and leaves the caller free to change the original. */
    *job = (struct dump_job){ .request = self, .value = json_deep_copy(value), .weight = json_weight(value) };
    list_append(&self->reply.dumps, &job->link);
    self->reply.held_bytes += job->weight;
    pool_run(self->server->loop, dump, on_dumped, job);
}

void http_stream_end_with_json(struct http_request *self, const json_t *value)
{
    http_stream_json_line(self, value);
    http_stream_end(self);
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
    if (body)
        append_line(&text, body);
    http_reply(self, status, body ? "application/json" : NULL, text.data, text.size);
}

void http_json_reply_abandon(struct http_reply *self)
{
    list_each (job, &self->dumps, struct dump_job, link) {
        list_remove(&job->link);
        job->request = NULL;
        if (job->finished)
            job_free(job);
    }
}
