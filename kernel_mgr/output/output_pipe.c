#include "kernel_mgr/output/output_pipe.h"

#include "base/memory.h"
#include "base/utf8.h"
#include "kernel_mgr/kernel/later.h"
#include "kernel_mgr/output/stream_marks.h"

#include <string.h>
#include <sys/ioctl.h>

/* A mark whose message never comes must not block the writer for good. */
#define MARK_PATIENCE_MS 2000

struct output_pipe {
    uv_loop_t *loop;
    output_pipe_fn *text;
    void *arg;
    int fd;
    struct watch *watch;
    struct timer *resume;
    char tag[MARK_TAG_BYTES];
    struct buffer held; /* Read but not delivered: it begins with the awaited mark, or is part of a mark. */
    struct utf8_decoder decoder;
    uint64_t passed;  /* Marks up to this one no longer hold anything back. */
    uint64_t awaited; /* The mark that reading has stopped at, or 0. */
    bool delivering, paused;
};

/* Moves held bytes to `text` as far as the first mark past `last_mark`. A mark is written in one piece, so what looks
 * like the start of one is plain output unless the read itself was cut short. */
static void release(struct output_pipe *self, uint64_t last_mark, bool cut_short, struct buffer *text)
{
    size_t offset = 0;
    self->awaited = 0;
    while (offset < self->held.size) {
        size_t left = self->held.size - offset;
        struct mark_search search = mark_find(self->held.data + offset, left, self->tag);
        size_t plain = search.match == MARK_PARTIAL && !cut_short ? left : search.offset;
        utf8_decoder_feed(&self->decoder, text, self->held.data + offset, plain);
        offset += plain;
        if (search.match != MARK_WHOLE)
            break;
        if (search.number > last_mark) {
            self->awaited = search.number;
            break;
        }
        offset += MARK_BYTES;
    }
    if (offset == self->held.size)
        buffer_free(&self->held);
    else
        buffer_consume(&self->held, offset);
}

static size_t bytes_waiting(const struct output_pipe *self)
{
    int count = 0;
    return self->fd >= 0 && ioctl(self->fd, FIONREAD, &count) == 0 && count > 0 ? (size_t)count : 0;
}

static void close_source(struct output_pipe *self)
{
    watch_destroy(&self->watch);
    fd_close(&self->fd);
}

static void fill(struct output_pipe *self, size_t wanted)
{
    if (self->fd < 0 || wanted == 0)
        return;
    ssize_t size = read(self->fd, buffer_reserve(&self->held, wanted), wanted);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        close_source(self);
    buffer_resize(&self->held, self->held.size + (size > 0 ? (size_t)size : 0));
}

static void deliver(struct output_pipe *self, struct buffer *text)
{
    if (self->fd < 0 && self->held.size == 0)
        utf8_decoder_finish(&self->decoder, text);
    if (self->watch && !self->awaited && !self->paused)
        watch_set(self->watch, UV_READABLE);
    if (self->awaited)
        timer_start(self->resume, self->awaited <= self->passed ? 0 : MARK_PATIENCE_MS);
    else
        timer_stop(self->resume);
    if (text->size == 0)
        return;
    self->delivering = true;
    self->text(self->arg, text->data, text->size);
    self->delivering = false;
}

static void on_readable(void *arg, int events)
{
    (void)events;
    struct output_pipe *self = arg;
    /* Usually the awaited message comes before any more bytes, and the watch need not be touched. */
    if (self->awaited) {
        watch_set(self->watch, 0);
        return;
    }
    auto_buffer struct buffer text = { 0 };
    /* Reading one byte from an empty pipe shows whether it has ended. */
    size_t waiting = bytes_waiting(self);
    fill(self, waiting > 0 ? waiting : 1);
    release(self, self->passed, waiting == 0 && bytes_waiting(self) > 0, &text);
    deliver(self, &text);
}

static void on_resume(void *arg)
{
    struct output_pipe *self = arg;
    auto_buffer struct buffer text = { 0 };
    uint64_t last_mark = self->awaited > self->passed ? self->awaited : self->passed;
    release(self, last_mark, bytes_waiting(self) > 0, &text);
    deliver(self, &text);
}

/* Reads only what is there now, so that a writer that never stops cannot hold the loop. */
static void catch_up(struct output_pipe *self, uint64_t last_mark)
{
    auto_buffer struct buffer text = { 0 };
    release(self, last_mark, true, &text);
    if (!self->awaited) {
        fill(self, bytes_waiting(self));
        release(self, last_mark, false, &text);
    }
    deliver(self, &text);
}

struct output_pipe *output_pipe_new(uv_loop_t *loop, int fd, const char *key, output_pipe_fn *text, void *arg)
{
    struct output_pipe *self = xnew(struct output_pipe);
    *self = (struct output_pipe){ .loop = loop,
                                  .text = text,
                                  .arg = arg,
                                  .fd = fd,
                                  .watch = watch_new_yielding(loop, fd, on_readable, self),
                                  .resume = timer_new(loop, on_resume, self) };
    memcpy(self->tag, key, MARK_TAG_BYTES);
    watch_set(self->watch, UV_READABLE);
    return self;
}

void output_pipe_destroy(struct output_pipe **self)
{
    struct output_pipe *pipe = take_ptr(self);
    if (!pipe)
        return;
    close_source(pipe);
    timer_destroy(&pipe->resume);
    buffer_free(&pipe->held);
    free_later(pipe->loop, pipe);
}

int output_pipe_take_fd(struct output_pipe *self)
{
    watch_destroy(&self->watch);
    return take_fd(&self->fd);
}

void output_pipe_reach(struct output_pipe *self, uint64_t number)
{
    if (self->delivering || number == 0)
        return;
    self->passed = number;
    catch_up(self, number - 1);
}

void output_pipe_drain(struct output_pipe *self)
{
    if (!self->delivering)
        catch_up(self, UINT64_MAX);
}

void output_pipe_skip_mark(struct output_pipe *self)
{
    self->passed++;
    if (self->awaited)
        timer_start(self->resume, 0);
}

void output_pipe_set_paused(struct output_pipe *self, bool paused)
{
    if (self->watch && paused != self->paused)
        watch_set(self->watch, paused ? 0 : UV_READABLE);
    self->paused = paused;
}
