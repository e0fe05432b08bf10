#include "sandbox/egress/dial.h"

#include "base/events.h"
#include "base/memory.h"

#define ATTEMPT_DELAY_MS 250
#define LAST_ATTEMPT_MS 10000

struct attempt {
    struct dial *dial;
    struct address address;
    int fd;
    struct watch *watch;
};

struct dial {
    uv_loop_t *loop;
    struct attempt attempts[DIAL_MAX_ADDRESSES];
    size_t count, begun, failed;
    int port;
    struct timer *timer;
    dial_fn *done;
    void *arg;
};

static bool is_ipv4(const struct address *address)
{
    return address_within(address, &(struct address){ .bytes = { [10] = 0xff, [11] = 0xff } }, 96);
}

static size_t family_of(const struct candidates *self, const struct address *address)
{
    return self->counts[0] > 0 && is_ipv4(&self->by_family[0][0]) != is_ipv4(address);
}

bool candidates_have_room(const struct candidates *self, const struct address *address)
{
    return self->counts[family_of(self, address)] < DIAL_MAX_ADDRESSES;
}

void candidates_add(struct candidates *self, const struct address *address)
{
    size_t family = family_of(self, address);
    if (candidates_have_room(self, address))
        self->by_family[family][self->counts[family]++] = *address;
}

static void stop(struct attempt *attempt)
{
    watch_destroy(&attempt->watch);
    fd_close(&attempt->fd);
}

static void finish(struct dial *self, int fd, const struct address *address, int failure)
{
    timer_stop(self->timer);
    for (size_t i = 0; i < self->count; i++)
        stop(&self->attempts[i]);
    self->done(self->arg, fd, address, failure);
}

static void fail(struct attempt *attempt, int failure)
{
    struct dial *self = attempt->dial;
    stop(attempt);
    if (++self->failed == self->count)
        finish(self, -1, NULL, failure);
    else if (self->begun < self->count)
        timer_start(self->timer, 0);
}

static void on_answer(void *arg, int events)
{
    (void)events;
    struct attempt *attempt = arg;
    int failure = 0;
    if (getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }) < 0)
        failure = errno;
    if (failure) {
        fail(attempt, failure);
        return;
    }
    struct address address = attempt->address;
    watch_destroy(&attempt->watch);
    finish(attempt->dial, take_fd(&attempt->fd), &address, 0);
}

static void on_timer(void *arg)
{
    struct dial *self = arg;
    if (self->begun == self->count) {
        finish(self, -1, NULL, ETIMEDOUT);
        return;
    }
    struct attempt *attempt = &self->attempts[self->begun++];
    timer_start(self->timer, self->begun < self->count ? ATTEMPT_DELAY_MS : LAST_ATTEMPT_MS);
    struct sockaddr_storage target;
    socklen_t size = address_to_socket(&attempt->address, self->port, &target);
    attempt->fd = socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (attempt->fd < 0 || (connect(attempt->fd, (struct sockaddr *)&target, size) < 0 && errno != EINPROGRESS)) {
        fail(attempt, errno);
        return;
    }
    attempt->watch = watch_new(self->loop, attempt->fd, on_answer, attempt);
    watch_set(attempt->watch, UV_WRITABLE);
}

struct dial *dial_new(uv_loop_t *loop, const struct candidates *candidates, int port, dial_fn *done, void *arg)
{
    struct dial *self = xnew(struct dial);
    *self = (struct dial){ .loop = loop, .port = port, .done = done, .arg = arg };
    for (size_t turn = 0; turn < 2 * (size_t)DIAL_MAX_ADDRESSES && self->count < DIAL_MAX_ADDRESSES; turn++) {
        if (turn / 2 < candidates->counts[turn % 2])
            self->attempts[self->count++] =
                (struct attempt){ .dial = self, .address = candidates->by_family[turn % 2][turn / 2], .fd = -1 };
    }
    self->timer = timer_new(loop, on_timer, self);
    timer_start(self->timer, 0);
    return self;
}

void dial_destroy(struct dial **pointer)
{
    auto_free struct dial *self = take_ptr(pointer);
    if (!self)
        return;
    timer_destroy(&self->timer);
    for (size_t i = 0; i < self->count; i++)
        stop(&self->attempts[i]);
}
