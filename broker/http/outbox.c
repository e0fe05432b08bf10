#include "broker/http/outbox.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/http/json_writer.h"

/* A few milliseconds of writing. */
#define INLINE_BYTES ((size_t)256 << 10)
#define PART_BYTES ((size_t)64 << 10)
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
    size_t weight, dumped_bytes;
    bool is_in_pool;            /* The next two are then the pool's. */
    struct json_writer *writer; /* NULL once it has written the last part. */
    struct buffer part;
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

static size_t ready_size(const struct outbox *self)
{
    return self->queue.size - self->queue_start;
}

static struct dump_job *first_job(const struct outbox *self)
{
    return list_empty(&self->dumps) ? NULL : container_of(self->dumps.next, struct dump_job, link);
}

static void job_free(struct dump_job *job)
{
    list_remove(&job->link);
    json_writer_destroy(&job->writer);
    buffer_free(&job->part);
    buffer_free(&job->behind);
    free(job);
}

static void dump_part(void *arg)
{
    struct dump_job *job = arg;
    if (json_writer_write(job->writer, &job->part, PART_BYTES)) {
        buffer_append_text(&job->part, "\n");
        json_writer_destroy(&job->writer);
    }
}

static void on_part_dumped(void *arg);

/* The text is made only as fast as it leaves, or a large reply would be in memory twice. */
static void dump_if_low(struct outbox *self)
{
    struct dump_job *job = first_job(self);
    if (!job || job->is_in_pool || ready_size(self) > PART_BYTES)
        return;
    job->is_in_pool = true;
    pool_run(self->loop, dump_part, on_part_dumped, job);
}

static void on_part_dumped(void *arg)
{
    struct dump_job *job = arg;
    struct outbox *self = job->outbox;
    job->is_in_pool = false;
    if (!self) {
        job_free(job);
        return;
    }
    job->dumped_bytes += job->part.size;
    if (self->queue.size == 0) {
        buffer_free(&self->queue);
        self->queue = job->part;
        job->part = (struct buffer){ 0 };
    }
    buffer_append(&self->queue, buffer_text(&job->part), job->part.size);
    buffer_free(&job->part);
    if (!job->writer) {
        self->held_bytes -= job->weight + job->behind.size;
        buffer_append(&self->queue, buffer_text(&job->behind), job->behind.size);
        job_free(job);
    }
    dump_if_low(self);
    self->filled(self->arg);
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
        json_append(&line, value, 0);
        buffer_append_text(&line, "\n");
        outbox_write(self, line.data, line.size);
        return;
    }
    struct dump_job *job = xnew(struct dump_job);
    *job = (struct dump_job){ .outbox = self, .writer = json_writer_new(value), .weight = json_weight(value) };
    list_append(&self->dumps, &job->link);
    self->held_bytes += job->weight;
    dump_if_low(self);
}

size_t outbox_size(const struct outbox *self)
{
    const struct dump_job *job = first_job(self);
    /* The weight is an estimate, and a line that has not ended must count for something. */
    size_t dumped = !job ? 0 : job->dumped_bytes < job->weight ? job->dumped_bytes : job->weight - 1;
    return ready_size(self) + self->held_bytes - dumped;
}

size_t outbox_memory(const struct outbox *self)
{
    return (self->queue_peak > self->queue.size ? self->queue_peak : self->queue.size) + self->held_bytes;
}

const char *outbox_ready(const struct outbox *self, size_t *size)
{
    *size = ready_size(self);
    return buffer_text(&self->queue) + self->queue_start;
}

void outbox_consume(struct outbox *self, size_t size)
{
    self->queue_start += size;
    /* Only once more has left than remains, so that moving the rest stays linear. */
    if (self->queue_start >= ready_size(self)) {
        self->queue_peak = outbox_memory(self) - self->held_bytes;
        buffer_consume(&self->queue, self->queue_start);
        self->queue_start = 0;
    }
    dump_if_low(self);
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
        if (!job->is_in_pool)
            job_free(job);
    }
    buffer_free(&outbox->queue);
}
