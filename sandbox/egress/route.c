#include "sandbox/egress/route.h"

#include "base/buffer.h"
#include "base/events.h"
#include "base/memory.h"
#include "sandbox/egress/dial.h"
#include "sandbox/egress/http_head.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define STEP_TIMEOUT_MS 30000

enum step { BEGINNING, RESOLVING, DIALLING, TUNNELLING };

struct route {
    struct route_request request;
    const struct route_events *events;
    void *arg;
    char label[DESTINATION_LABEL_SIZE];

    enum step step;
    bool is_for_upstream; /* The step concerns the upstream proxy's address, which no rule restricts. */
    struct timer *timer;
    struct lookup *lookup;
    struct dial *dial;
    int fd;
    struct watch *watch;
    struct buffer answer;
};

static void stop(struct route *self)
{
    timer_stop(self->timer);
    lookup_cancel(&self->lookup);
    dial_destroy(&self->dial);
    watch_destroy(&self->watch);
}

PRINTF_LIKE(3, 4) static void fail(struct route *self, int status, const char *format, ...)
{
    char reason[800];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof(reason), format, values);
    va_end(values);
    stop(self);
    self->events->failed(self->arg, status, reason);
}

static void succeed(struct route *self, bool is_loopback)
{
    stop(self);
    self->events->opened(self->arg, take_fd(&self->fd), is_loopback);
}

static void enter(struct route *self, enum step step)
{
    self->step = step;
    timer_start(self->timer, STEP_TIMEOUT_MS);
}

static const char *whose_name(const struct route *self)
{
    return self->is_for_upstream ? "the upstream proxy's" : "its";
}

/* It peeks, and then takes only the head: what follows is the server's. */
static void on_upstream_answer(void *arg, int events)
{
    (void)events;
    struct route *self = arg;
    char chunk[4096];
    ssize_t size = recv(self->fd, chunk, sizeof(chunk), MSG_PEEK);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    size_t known = self->answer.size, head_size = 0;
    buffer_append(&self->answer, chunk, size > 0 ? (size_t)size : 0);
    int status = size > 0 ? http_response_status(self->answer.data, self->answer.size, &head_size) : -1;
    size_t wanted = (status > 0 ? head_size : self->answer.size) - known;
    if (status < 0 || recv(self->fd, chunk, wanted, 0) != (ssize_t)wanted)
        fail(self, 502, "%s is allowed, but the upstream proxy gave no HTTP answer", self->label);
    else if (status / 100 == 2)
        succeed(self, false);
    else if (status > 0)
        fail(self, 502, "%s is allowed, but the upstream proxy answered %d%s", self->label, status,
             status == 407 ? ": the operator must check the credentials in egress.proxy" : "");
}

static void ask_for_tunnel(struct route *self)
{
    auto_free char *head = xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", self->label, self->label,
                                     self->request.upstream->headers);
    /* It is under 4 KiB, which a new socket always has room for. */
    if (send(self->fd, head, strlen(head), MSG_NOSIGNAL) != (ssize_t)strlen(head)) {
        fail(self, 502, "%s is allowed, but the upstream proxy hung up", self->label);
        return;
    }
    self->watch = watch_new(self->request.loop, self->fd, on_upstream_answer, self);
    watch_set(self->watch, UV_READABLE);
    enter(self, TUNNELLING);
}

static void on_dialled(void *arg, int fd, const struct address *address, int failure)
{
    struct route *self = arg;
    self->fd = fd;
    if (fd < 0)
        fail(self, 502, "%s is allowed, but %scould not be reached (%s)", self->label,
             self->is_for_upstream ? "the upstream proxy " : "", strerror(failure));
    else if (self->is_for_upstream && self->request.wants_tunnel)
        ask_for_tunnel(self);
    else
        succeed(self, !self->is_for_upstream && address_is_on_loopback(address));
}

static const struct destination *next_hop(const struct route *self)
{
    return self->is_for_upstream ? &self->request.upstream->destination : self->request.destination;
}

struct found {
    struct candidates allowed;
    bool has_forbidden;
};

static void consider(const struct route *self, const struct address *address, struct found *found)
{
    /* First, since a name can have thousands of addresses, and each look at the interfaces holds the loop. */
    bool has_room = candidates_have_room(&found->allowed, address);
    bool is_local = has_room && address_is_public(address) && address_is_local(address);
    if (self->is_for_upstream || rules_allow_address(self->request.rules, self->request.destination, address, is_local))
        candidates_add(&found->allowed, address);
    else
        found->has_forbidden = true;
}

/* It dials the very addresses that were checked, so a name that changes its answer gains nothing. An upstream proxy
 * chooses for itself, so then all must pass. */
static void go_on_with(struct route *self, const struct found *found)
{
    bool upstream_is_next = self->request.upstream && !self->is_for_upstream;
    if (found->allowed.counts[0] == 0 || (upstream_is_next && found->has_forbidden)) {
        fail(self, 403, "%s is a private address%s, which this sandbox's network rules do not allow", self->label,
             rules_deny_addresses(self->request.rules) ? " or a denied one" : "");
    } else if (upstream_is_next) {
        self->is_for_upstream = true;
        self->step = BEGINNING;
        timer_start(self->timer, 0);
    } else {
        self->dial = dial_new(self->request.loop, &found->allowed, next_hop(self)->port, on_dialled, self);
        enter(self, DIALLING);
    }
}

static void on_resolved(void *arg, int status, const struct addrinfo *addresses)
{
    struct route *self = arg;
    self->lookup = NULL;
    if (status < 0) {
        fail(self, 502, "%s is allowed, but %s name could not be resolved (%s)", self->label, whose_name(self),
             uv_strerror(status));
        return;
    }
    struct found found = { 0 };
    for (const struct addrinfo *each = addresses; each; each = each->ai_next) {
        struct address address;
        if (address_from_socket(&address, each->ai_addr))
            consider(self, &address, &found);
    }
    go_on_with(self, &found);
}

static void find_addresses(struct route *self)
{
    struct address address;
    if (address_parse(&address, next_hop(self)->host)) {
        struct found found = { 0 };
        consider(self, &address, &found);
        go_on_with(self, &found);
    } else {
        self->lookup = lookup_start(self->request.resolver, next_hop(self)->host, on_resolved, self);
        enter(self, RESOLVING);
    }
}

static void on_timer(void *arg)
{
    struct route *self = arg;
    if (self->step == BEGINNING)
        find_addresses(self);
    else if (self->step == RESOLVING)
        fail(self, 504, "%s is allowed, but %s name was not resolved in time", self->label, whose_name(self));
    else
        fail(self, 504, "%s is allowed, but %s did not answer in time", self->label,
             self->is_for_upstream ? "the upstream proxy" : "it");
}

struct route *route_new(const struct route_request *request, const struct route_events *events, void *arg)
{
    struct route *self = xnew(struct route);
    /* Behind a company's proxy there is often no DNS for outside names. */
    *self = (struct route){ .request = *request,
                            .events = events,
                            .arg = arg,
                            .is_for_upstream =
                                request->upstream && rules_vouch_for_name(request->rules, request->destination),
                            .timer = timer_new(request->loop, on_timer, self),
                            .fd = -1 };
    destination_label(request->destination, self->label);
    timer_start(self->timer, 0);
    return self;
}

void route_destroy(struct route **pointer)
{
    auto_free struct route *self = take_ptr(pointer);
    if (!self)
        return;
    stop(self);
    timer_destroy(&self->timer);
    fd_close(&self->fd);
    buffer_free(&self->answer);
}
