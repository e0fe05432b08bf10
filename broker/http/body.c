/* A request's body: gathered within limits, or passed on chunk by chunk. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/internal.h"

#include <string.h>

/* About a millisecond of parsing. */
#define INLINE_PARSE_BYTES (32 << 10)
/* A body that occupies memory must grow by this much within each stall timeout. */
#define HEADWAY_BYTES (16 << 10)

struct parse_job {
    struct http_request *request; /* NULL once it has closed. */
    struct buffer text;
    size_t max_depth;
    json_t *value;
    struct error err;
};

static enum MHD_Result count_framing(void *count, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind, (void)value;
    *(int *)count += strcasecmp(name, "Content-Length") == 0 || strcasecmp(name, "Transfer-Encoding") == 0;
    return MHD_YES;
}

/* A body that a proxy could measure differently is refused. Its unknown size then closes the connection. */
int http_body_measure(struct http_request *self, struct error *err)
{
    self->body.size = -1;
    int framing_headers = 0;
    MHD_get_connection_values(self->connection->handle, MHD_HEADER_KIND, count_framing, &framing_headers);
    if (framing_headers > 1)
        return error_set(err, ERR_INVALID, "send one Content-Length or one Transfer-Encoding, not several");

    const char *encoding = http_header(self, "Transfer-Encoding");
    if (encoding)
        return strcasecmp(encoding, "chunked") == 0 ? 0
                                                    : error_set(err, ERR_INVALID, "Transfer-Encoding must be chunked");
    const char *length = http_header(self, "Content-Length");
    if (length && (!*length || length[strspn(length, "0123456789")]))
        return error_set(err, ERR_INVALID, "Content-Length is not a number");
    self->body.size = length ? strtoll(length, NULL, 10) : 0;
    return 0;
}

int64_t http_body_size(const struct http_request *self)
{
    return self->body.size;
}

static void refuse_size(struct http_request *self)
{
    struct error err;
    error_set(&err, ERR_TOO_LARGE, "the request body is larger than the limit of %zu bytes", self->body.limit);
    http_refuse(self, &err);
}

static void start_gathering(struct http_request *self, enum body_wish wish, size_t limit)
{
    if (self->body.wish != BODY_HOLD)
        return;
    self->body.wish = wish;
    self->body.limit = limit ? limit : self->server->limits.json_bytes;
    if (self->body.size > 0 && (uint64_t)self->body.size > self->body.limit)
        refuse_size(self);
    http_connection_resume(self->connection);
}

void http_read_json(struct http_request *self, size_t limit)
{
    start_gathering(self, BODY_JSON, limit);
}

void http_read_all(struct http_request *self, size_t limit)
{
    start_gathering(self, BODY_WHOLE, limit);
}

void http_read_stream(struct http_request *self)
{
    if (self->body.wish != BODY_HOLD)
        return;
    self->body.wish = BODY_CHUNKS;
    http_connection_resume(self->connection);
}

static void gather(struct http_request *self, const char *data, size_t size)
{
    struct http_body *body = &self->body;
    if (size > body->limit - body->content.size) {
        refuse_size(self);
        return;
    }
    if (self->server->buffered_bytes + size > self->server->limits.buffered_bytes) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "too many large requests are arriving at once; try again shortly");
        err.retry_after_s = 1;
        http_refuse(self, &err);
        return;
    }
    buffer_append(&body->content, data, size);
    self->server->buffered_bytes += size;
    body->charged_bytes += size;
    if (body->content.size - body->size_at_last_deadline >= HEADWAY_BYTES) {
        body->size_at_last_deadline = body->content.size;
        http_connection_expect_progress(self->connection);
    }
}

void http_body_take(struct http_request *self, const char *data, size_t size)
{
    if (self->body.wish != BODY_CHUNKS) {
        gather(self, data, size);
        return;
    }
    http_connection_expect_progress(self->connection);
    /* Held first, so that a hook that asks for more and then returns false is not left waiting. */
    self->body.wish = BODY_HOLD;
    if (!self->hooks->chunk || self->hooks->chunk(self->arg, data, size))
        self->body.wish = BODY_CHUNKS;
}

static void release_content(struct http_request *self)
{
    self->server->buffered_bytes -= self->body.charged_bytes;
    self->body.charged_bytes = 0;
    buffer_free(&self->body.content);
}

static void parse(void *arg)
{
    struct parse_job *job = arg;
    if (job->text.size > 0)
        job->value = json_parse_to_depth(job->text.data, job->text.size, job->max_depth, &job->err);
    buffer_free(&job->text);
}

static void hand_over_json(void *arg)
{
    auto_free struct parse_job *job = arg;
    json_auto_t *value = job->value;
    struct http_request *request = job->request;
    if (!request)
        return;
    request->body.parsing = NULL;
    release_content(request);
    if (job->err.kind != ERR_NONE)
        http_refuse(request, &job->err);
    else if (request->hooks->json && !http_has_replied(request))
        request->hooks->json(request->arg, value);
}

static void deliver_json(struct http_request *self)
{
    struct parse_job *job = xnew(struct parse_job);
    *job =
        (struct parse_job){ .request = self, .text = self->body.content, .max_depth = self->server->limits.json_depth };
    self->body.content = (struct buffer){ 0 };
    if (job->text.size > INLINE_PARSE_BYTES) {
        self->body.parsing = job;
        pool_run(self->server->loop, parse, hand_over_json, job);
        return;
    }
    parse(job);
    hand_over_json(job);
}

void http_body_deliver(struct http_request *self)
{
    enum body_wish wish = self->body.wish;
    if (wish == BODY_HOLD || wish == BODY_DELIVERED)
        return;
    self->body.wish = BODY_DELIVERED;
    if (wish == BODY_JSON) {
        deliver_json(self);
        return;
    }
    if (wish == BODY_WHOLE && self->hooks->content)
        self->hooks->content(self->arg, buffer_text(&self->body.content), self->body.content.size);
    if (wish == BODY_CHUNKS && self->hooks->chunks_ended)
        self->hooks->chunks_ended(self->arg);
    release_content(self);
}

void http_body_free(struct http_request *self)
{
    if (self->body.parsing)
        self->body.parsing->request = NULL;
    release_content(self);
}
