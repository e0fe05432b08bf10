#include "broker/http/linger.h"

#include "base/events.h"
#include "base/list.h"
#include "base/memory.h"

#include <fcntl.h>
#include <sys/socket.h>

#define LINGER_MS 10000
#define MAX_LINGERERS 128

struct lingerers {
    uv_loop_t *loop;
    struct list all;
    size_t count;
};

struct lingerer {
    struct list link;
    struct lingerers *owner;
    int fd;
    struct watch *watch;
    struct timer *deadline;
};

static void finish(void *arg)
{
    struct lingerer *self = arg;
    watch_destroy(&self->watch);
    timer_destroy(&self->deadline);
    fd_close(&self->fd);
    list_remove(&self->link);
    self->owner->count--;
    free(self);
}

static void discard(void *arg, int events)
{
    (void)events;
    struct lingerer *self = arg;
    char unwanted[1 << 16];
    ssize_t size = recv(self->fd, unwanted, sizeof unwanted, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        finish(self);
}

struct lingerers *lingerers_new(uv_loop_t *loop)
{
    struct lingerers *self = xnew(struct lingerers);
    self->loop = loop;
    list_init(&self->all);
    return self;
}

void lingerers_add(struct lingerers *self, int fd)
{
    int copy = self->count < MAX_LINGERERS ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy < 0)
        return;
    struct lingerer *lingerer = xnew(struct lingerer);
    lingerer->owner = self;
    lingerer->fd = copy;
    lingerer->watch = watch_new(self->loop, copy, discard, lingerer);
    lingerer->deadline = timer_new(self->loop, finish, lingerer);
    watch_set(lingerer->watch, UV_READABLE);
    timer_start(lingerer->deadline, LINGER_MS);
    list_append(&self->all, &lingerer->link);
    self->count++;
}

void lingerers_destroy(struct lingerers **self)
{
    if (!*self)
        return;
    list_each (lingerer, &(*self)->all, struct lingerer, link)
        finish(lingerer);
    free(take_ptr(self));
}
