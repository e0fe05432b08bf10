#include "kernel_mgr/transport/side_channel.h"

#include "base/json.h"
#include "base/memory.h"
#include "jmsg/repair.h"
#include "kernel_mgr/kernel/later.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>

#define CHUNK_BYTES 4096
#define MAX_LINE_BYTES 65536
#define MAX_VALUES 1000

struct side_channel {
    uv_loop_t *loop;
    side_channel_fn *receive;
    void *arg;
    int fd; /* -1 once it has ended. */
    struct watch *watch;
    struct buffer unread, unsent;
};

static void shut(struct side_channel *self)
{
    watch_destroy(&self->watch);
    fd_close(&self->fd);
    buffer_free(&self->unread);
    buffer_free(&self->unsent);
}

static void hang_up(struct side_channel *self)
{
    shut(self);
    self->receive(self->arg, NULL);
}

static void deliver_lines(struct side_channel *self)
{
    while (self->unread.size > 0) {
        const char *end = memchr(self->unread.data, '\n', self->unread.size);
        if (!end) {
            if (self->unread.size > MAX_LINE_BYTES)
                hang_up(self);
            return;
        }
        size_t length = (size_t)(end - self->unread.data);
        auto_buffer struct buffer text = { 0 };
        struct error err;
        json_auto_t *message = jmsg_parse_object(&text, self->unread.data, length, MAX_VALUES, &err);
        buffer_consume(&self->unread, length + 1);
        if (message)
            self->receive(self->arg, message);
        else
            hang_up(self);
    }
    buffer_free(&self->unread);
}

static void mark_sent(struct side_channel *self, size_t size)
{
    if (size == self->unsent.size)
        buffer_free(&self->unsent);
    else
        buffer_consume(&self->unsent, size);
    watch_set(self->watch, UV_READABLE | (self->unsent.size ? UV_WRITABLE : 0));
}

static void on_ready(void *arg, int events)
{
    struct side_channel *self = arg;
    if (events & UV_WRITABLE && self->unsent.size > 0) {
        ssize_t sent = send(self->fd, self->unsent.data, self->unsent.size, MSG_NOSIGNAL);
        if (sent >= 0 || errno != EAGAIN)
            mark_sent(self, sent >= 0 ? (size_t)sent : self->unsent.size);
    }
    if (!(events & UV_READABLE))
        return;
    /* With no room for them here, any descriptors that the peer attaches are closed. */
    char chunk[CHUNK_BYTES];
    ssize_t size = recv(self->fd, chunk, sizeof chunk, 0);
    if (size > 0) {
        buffer_append(&self->unread, chunk, (size_t)size);
        deliver_lines(self);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        hang_up(self);
    }
}

struct side_channel *side_channel_new(uv_loop_t *loop, int *far_end, side_channel_fn *receive, void *arg,
                                      struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        error_errno(err, "make the kernel's side channel");
        return NULL;
    }
    struct side_channel *self = xnew(struct side_channel);
    *self = (struct side_channel){
        .loop = loop, .receive = receive, .arg = arg, .fd = pair[0], .watch = watch_new(loop, pair[0], on_ready, self)
    };
    watch_set(self->watch, UV_READABLE);
    *far_end = pair[1];
    return self;
}

void side_channel_destroy(struct side_channel **self)
{
    struct side_channel *channel = take_ptr(self);
    if (!channel)
        return;
    shut(channel);
    free_later(channel->loop, channel);
}

int side_channel_send(struct side_channel *self, const json_t *message, const int *fds, size_t fd_count,
                      struct error *err)
{
    assert(fd_count > 0 && fd_count <= SIDE_CHANNEL_MAX_FDS);
    if (self->fd < 0 || self->unsent.size > 0)
        return error_set(err, ERR_CONFLICT, "the kernel no longer listens on descriptor 3");
    json_append(&self->unsent, message, 0);
    buffer_append_text(&self->unsent, "\n");

    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int) * SIDE_CHANNEL_MAX_FDS)];
    } control = { .bytes = { 0 } };
    control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int) * fd_count),
                                       .cmsg_level = SOL_SOCKET,
                                       .cmsg_type = SCM_RIGHTS };
    memcpy(CMSG_DATA(&control.header), fds, sizeof(int) * fd_count);
    struct iovec line = { self->unsent.data, self->unsent.size };
    struct msghdr packet = { .msg_iov = &line,
                             .msg_iovlen = 1,
                             .msg_control = control.bytes,
                             .msg_controllen = CMSG_SPACE(sizeof(int) * fd_count) };
    ssize_t sent = sendmsg(self->fd, &packet, MSG_NOSIGNAL);
    if (sent < 0) {
        /* The end of a process that is already gone is reported anyway, and with its real cause. */
        int result = errno == EPIPE || errno == ECONNRESET ? 0 : error_errno(err, "write to the kernel's side channel");
        buffer_free(&self->unsent);
        return result;
    }
    mark_sent(self, (size_t)sent);
    return 0;
}
