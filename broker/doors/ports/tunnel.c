#include "broker/doors/ports/tunnel.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/socket.h>

#define READ_BYTES (64 << 10)

struct side {
    struct tunnel *tunnel;
    struct side *other;
    int fd;
    struct watch *watch;
    struct buffer unsent; /* To this side. The other is read only while it is empty. */
};

struct tunnel {
    struct side sides[2];
    event_fn *ended;
    void *arg;
};

static bool flush(struct side *self)
{
    ssize_t sent = send(self->fd, self->unsent.data, self->unsent.size, MSG_NOSIGNAL);
    if (sent > 0)
        buffer_consume(&self->unsent, (size_t)sent);
    if (self->unsent.size == 0)
        buffer_free(&self->unsent);
    return sent >= 0 || errno == EAGAIN;
}

static bool pass_on(struct side *self)
{
    char data[READ_BYTES];
    ssize_t size = recv(self->fd, data, sizeof data, 0);
    if (size <= 0)
        return size < 0 && errno == EAGAIN;
    buffer_append(&self->other->unsent, data, (size_t)size);
    return flush(self->other);
}

static void choose_events(struct side *self)
{
    watch_set(self->watch, (self->other->unsent.size == 0 ? UV_READABLE : 0) | (self->unsent.size ? UV_WRITABLE : 0));
}

static void on_ready(void *arg, int events)
{
    struct side *self = arg;
    bool is_open = !(events & UV_READABLE) || self->other->unsent.size > 0 || pass_on(self);
    if (is_open && (self->unsent.size == 0 || flush(self))) {
        choose_events(self);
        choose_events(self->other);
        return;
    }
    watch_set(self->watch, 0);
    watch_set(self->other->watch, 0);
    self->tunnel->ended(self->tunnel->arg);
}

struct tunnel *tunnel_new(uv_loop_t *loop, const struct tunnel_end ends[2], event_fn *ended, void *arg)
{
    struct tunnel *self = xnew(struct tunnel);
    *self = (struct tunnel){ .ended = ended, .arg = arg };
    for (size_t i = 0; i < 2; i++) {
        struct side *side = &self->sides[i];
        *side = (struct side){ .tunnel = self,
                               .other = &self->sides[1 - i],
                               .fd = ends[i].fd,
                               .watch = watch_new(loop, ends[i].fd, on_ready, side) };
        if (ends[1 - i].early_size > 0)
            buffer_append(&side->unsent, ends[1 - i].early, ends[1 - i].early_size);
    }
    choose_events(&self->sides[0]);
    choose_events(&self->sides[1]);
    return self;
}

void tunnel_destroy(struct tunnel **pointer)
{
    auto_free struct tunnel *self = take_ptr(pointer);
    for (size_t i = 0; self && i < 2; i++) {
        watch_destroy(&self->sides[i].watch);
        buffer_free(&self->sides[i].unsent);
    }
}
