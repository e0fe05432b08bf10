#include "sandbox/client/channel.h"

#include "base/list.h"
#include "base/memory.h"

#include <fcntl.h>
#include <sys/socket.h>

struct channel {
    int fd;
    struct watch *watch;
    struct list outbox;
    event_fn *readable;
    void *arg;
};

struct letter {
    struct list link;
    struct message message;
    struct message_fds fds;
};

static void letter_free(struct letter *letter)
{
    list_remove(&letter->link);
    message_fds_close(&letter->fds);
    free(letter);
}

/* Returns false if it must be tried again. After any other failure the peer would wait for ever, so it is cut off. */
static bool try_send(struct channel *self, const struct message *message, const struct message_fds *fds)
{
    if (message_send(self->fd, message, fds) == 0)
        return true;
    if (errno == EAGAIN)
        return false;
    channel_hang_up(self);
    return true;
}

static void update_watch(struct channel *self)
{
    if (self->watch)
        watch_set(self->watch, UV_READABLE | (list_empty(&self->outbox) ? 0 : UV_WRITABLE));
}

static void on_event(void *arg, int events)
{
    struct channel *self = arg;
    if (events & UV_WRITABLE) {
        list_each (letter, &self->outbox, struct letter, link) {
            if (!try_send(self, &letter->message, &letter->fds))
                break;
            letter_free(letter);
        }
        update_watch(self);
    }
    if (events & UV_READABLE)
        self->readable(self->arg);
}

int channel_socket_pair(int fds[2], struct error *err)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) < 0)
        return error_errno(err, "create a socket pair");
    return 0;
}

int channel_fds_add_copy(struct message_fds *fds, int fd, struct error *err)
{
    int copy = fd < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_errno(err, "copy a descriptor");
    fds->items[fds->count++] = copy;
    return 0;
}

struct channel *channel_from_socket(uv_loop_t *loop, int fd, event_fn *readable, void *arg)
{
    struct channel *self = xnew(struct channel);
    *self =
        (struct channel){ .fd = fd, .watch = watch_new(loop, fd, on_event, self), .readable = readable, .arg = arg };
    list_init(&self->outbox);
    update_watch(self);
    return self;
}

struct channel *channel_new(uv_loop_t *loop, event_fn *readable, void *arg, int *peer, struct error *err)
{
    int pair[2];
    if (channel_socket_pair(pair, err) < 0)
        return NULL;
    *peer = pair[1];
    return channel_from_socket(loop, pair[0], readable, arg);
}

void channel_destroy(struct channel **self)
{
    struct channel *channel = take_ptr(self);
    if (!channel)
        return;
    list_each (letter, &channel->outbox, struct letter, link)
        letter_free(letter);
    watch_destroy(&channel->watch);
    close(channel->fd);
    free(channel);
}

void channel_send(struct channel *self, const struct message *message, const struct message_fds *fds)
{
    if (list_empty(&self->outbox) && try_send(self, message, fds))
        return;
    struct letter *letter = xnew(struct letter);
    letter->message = *message;
    struct error ignored;
    for (size_t i = 0; fds && i < fds->count; i++) {
        /* Sent with none at all, the request is refused by its receiver. */
        if (channel_fds_add_copy(&letter->fds, fds->items[i], &ignored) < 0) {
            message_fds_close(&letter->fds);
            break;
        }
    }
    list_append(&self->outbox, &letter->link);
    update_watch(self);
}

void channel_hang_up(struct channel *self)
{
    shutdown(self->fd, SHUT_WR);
}

enum channel_result channel_receive(struct channel *self, struct message *message, struct message_fds *fds)
{
    if (!self)
        return CHANNEL_EMPTY;
    int result = message_receive(self->fd, message, fds);
    if (result > 0)
        return CHANNEL_MESSAGE;
    if (result < 0 && errno == EAGAIN)
        return CHANNEL_EMPTY;
    watch_destroy(&self->watch);
    return CHANNEL_CLOSED;
}
