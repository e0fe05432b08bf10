#include "broker/sandboxes/leftovers.h"

#include "base/events.h"
#include "base/list.h"
#include "base/memory.h"

#define MAX_PIPES 32
#define READ_BYTES 65536
#define REST_MS 10

struct leftovers {
    uv_loop_t *loop;
    struct list pipes;
    size_t count;
};

struct leftover {
    struct list link;
    struct leftovers *owner;
    int fd;
    struct watch *watch;
    struct timer *rest;
};

static void leftover_close(struct leftover *self)
{
    list_remove(&self->link);
    self->owner->count--;
    watch_destroy(&self->watch);
    timer_destroy(&self->rest);
    fd_close(&self->fd);
    free(self);
}

static void on_readable(void *arg, int events)
{
    (void)events;
    struct leftover *self = arg;
    char discarded[READ_BYTES];
    ssize_t count = read(self->fd, discarded, sizeof(discarded));
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
        leftover_close(self);
        return;
    }
    watch_set(self->watch, 0);
    timer_start(self->rest, REST_MS);
}

static void on_rested(void *arg)
{
    struct leftover *self = arg;
    watch_set(self->watch, UV_READABLE);
}

struct leftovers *leftovers_new(uv_loop_t *loop)
{
    struct leftovers *self = xnew(struct leftovers);
    self->loop = loop;
    list_init(&self->pipes);
    return self;
}

void leftovers_add(struct leftovers *self, int fd)
{
    if (self->count == MAX_PIPES)
        leftover_close(container_of(self->pipes.next, struct leftover, link));
    struct leftover *pipe = xnew(struct leftover);
    *pipe = (struct leftover){ .owner = self,
                               .fd = fd,
                               .watch = watch_new_yielding(self->loop, fd, on_readable, pipe),
                               .rest = timer_new(self->loop, on_rested, pipe) };
    list_append(&self->pipes, &pipe->link);
    self->count++;
    on_rested(pipe);
}

void leftovers_destroy(struct leftovers **pointer)
{
    auto_free struct leftovers *self = take_ptr(pointer);
    if (!self)
        return;
    list_each (pipe, &self->pipes, struct leftover, link)
        leftover_close(pipe);
}
