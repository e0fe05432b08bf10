#include "broker/http/outbox.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"

/* A few milliseconds of writing. */
#define INLINE_BYTES ((size_t)256 << 10)
#define BYTES_PER_VALUE 16
/* More than a stream that is paced ever needs. */
#define KEPT_CAPACITY_BYTES ((size_t)3 << 20)

struct outbox {
    uv_loop_t *loop;
    event_fn *filled;
    void *arg;
    struct buffer queue;
    size_t queue_start, queue_peak;
    struct list dumps; /* Large lines on their way to the queue, in order. */
    size_t held_bytes; /* Roughly their size, with that of all that waits behind them. */
};

/* A line that is being written out, and what the door has written behind it. */
struct dump_job {
    struct list link;
    struct outbox *outbox; /* NULL once it is destroyed. */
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

bool outbox_defers(const json_t *value)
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
    struct outbox *self = finished->outbox;
    finished->finished = true;
    if (!self) {
        job_free(finished);
        return;
    }
    list_each (job, &self->dumps, struct dump_job, link) {
        if (!job->finished)
            break;
        self->held_bytes -= job->weight + job->behind.size;
        if (self->queue.size == 0) {
            buffer_free(&self->queue);
            self->queue = job->text;
            job->text = (struct buffer){ 0 };
        }
        buffer_append(&self->queue, job->text.data, job->text.size);
        buffer_append(&self->queue, buffer_text(&job->behind), job->behind.size);
        job_free(job);
        self->filled(self->arg);
    }
}

void outbox_write(struct outbox *self, const void *data, size_t size)
{
    if (list_empty(&self->dumps)) {
        buffer_append(&self->queue, data, size);
        self->filled(self->arg);
    } else {
        buffer_append(&container_of(self->dumps.previous, struct dump_job, link)->behind, data, size);
        self->held_bytes += size;
    }
}

void outbox_write_json_line(struct outbox *self, const json_t *value)
{
    if (!outbox_defers(value)) {
        auto_buffer struct buffer line = { 0 };
        append_line(&line, value);
        outbox_write(self, line.data, line.size);
        return;
    }
    struct dump_job *job = xnew(struct dump_job);
    /* Copying is many times quicker than escaping, and leaves the caller free to change the original. */
    *job = (struct dump_job){ .outbox = self, .value = json_deep_copy(value), .weight = json_weight(value) };
    list_append(&self->dumps, &job->link);
    self->held_bytes += job->weight;
    pool_run(self->loop, dump, on_dumped, job);
}

size_t outbox_size(const struct outbox *self)
{
    return self->queue.size - self->queue_start + self->held_bytes;
}

size_t outbox_memory(const struct outbox *self)
{
    return (self->queue_peak > self->queue.size ? self->queue_peak : self->queue.size) + self->held_bytes;
}

const char *outbox_ready(const struct outbox *self, size_t *size)
{
    *size = self->queue.size - self->queue_start;
    return buffer_text(&self->queue) + self->queue_start;
}

void outbox_consume(struct outbox *self, size_t size)
{
    self->queue_start += size;
    /* Only once more has left than remains, so that moving the rest stays linear. */
    if (self->queue_start >= self->queue.size - self->queue_start) {
        self->queue_peak = outbox_memory(self) - self->held_bytes;
        buffer_consume(&self->queue, self->queue_start);
        self->queue_start = 0;
    }
    if (self->queue.size > 0)
        return;
    self->queue_peak = 0;
    if (self->queue.capacity > KEPT_CAPACITY_BYTES)
        buffer_free(&self->queue);
}

struct outbox *outbox_new(uv_loop_t *loop, event_fn *filled, void *arg)
{
    struct outbox *self = xnew(struct outbox);
    *self = (struct outbox){ .loop = loop, .filled = filled, .arg = arg };
    list_init(&self->dumps);
    return self;
}

void outbox_destroy(struct outbox **self)
{
    auto_free struct outbox *outbox = take_ptr(self);
    list_each (job, &outbox->dumps, struct dump_job, link) {
        list_remove(&job->link);
        job->outbox = NULL;
        if (job->finished)
            job_free(job);
    }
    buffer_free(&outbox->queue);
}
