#include "sandbox/egress/lookup.h"

#include "base/list.h"
#include "base/memory.h"

struct resolver {
    uv_loop_t *loop;
    struct list waiting;
    struct lookup *running;
};

struct lookup {
    uv_getaddrinfo_t request;
    struct resolver *resolver; /* NULL once abandoned. */
    char *host;
    bool running;
    lookup_fn *done; /* NULL once cancelled. */
    void *arg;
    struct list link;
};

static void run_next(struct resolver *resolver);

static void lookup_free(struct lookup *self)
{
    list_remove(&self->link);
    free(self->host);
    free(self);
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *addresses)
{
    struct lookup *self = container_of(request, struct lookup, request);
    struct resolver *resolver = self->resolver;
    if (self->done)
        self->done(self->arg, status, addresses);
    uv_freeaddrinfo(addresses);
    lookup_free(self);
    if (resolver) {
        resolver->running = NULL;
        run_next(resolver);
    }
}

static void run_next(struct resolver *resolver)
{
    struct lookup *next = list_first(&resolver->waiting, struct lookup, link);
    if (!next || resolver->running)
        return;
    list_remove(&next->link);
    resolver->running = next;
    next->running = true;
    /* It fails only for want of memory or for a name that host_parse would have refused. */
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
    if (uv_getaddrinfo(resolver->loop, &next->request, on_resolved, next->host, NULL, &hints) < 0)
        abort();
}

struct lookup *lookup_start(struct resolver *resolver, const char *host, lookup_fn *done, void *arg)
{
    struct lookup *self = xnew(struct lookup);
    *self = (struct lookup){ .resolver = resolver, .host = xstrdup(host), .done = done, .arg = arg };
    list_append(&resolver->waiting, &self->link);
    run_next(resolver);
    return self;
}

void lookup_cancel(struct lookup **self)
{
    struct lookup *lookup = take_ptr(self);
    if (lookup && lookup->running) {
        lookup->done = NULL;
        uv_cancel((uv_req_t *)&lookup->request);
    } else if (lookup) {
        lookup_free(lookup);
    }
}

struct resolver *resolver_new(uv_loop_t *loop)
{
    struct resolver *self = xnew(struct resolver);
    self->loop = loop;
    list_init(&self->waiting);
    return self;
}

void resolver_destroy(struct resolver **address)
{
    auto_free struct resolver *self = take_ptr(address);
    if (self && self->running)
        self->running->resolver = NULL;
}
