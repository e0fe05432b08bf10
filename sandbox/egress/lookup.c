/* A lookup holds a thread that all sandboxes share and cannot be stopped, so each sandbox runs one at a time. */
#include "base/memory.h"
#include "sandbox/egress/proxy_state.h"

struct lookup {
    uv_getaddrinfo_t request;
    struct egress *egress; /* NULL once abandoned. */
    char *host;
    bool running;
    lookup_fn *done; /* NULL once cancelled. */
    void *arg;
    struct list link;
};

static void run_next(struct egress *egress);

static void lookup_free(struct lookup *self)
{
    list_remove(&self->link);
    free(self->host);
    free(self);
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *addresses)
{
    struct lookup *self = container_of(request, struct lookup, request);
    struct egress *egress = self->egress;
    if (self->done)
        self->done(self->arg, status, addresses);
    uv_freeaddrinfo(addresses);
    lookup_free(self);
    if (egress)
        run_next(egress);
}

static void run_next(struct egress *egress)
{
    struct lookup *next = list_first(&egress->waiting_lookups, struct lookup, link);
    if (!next || !list_empty(&egress->running_lookups))
        return;
    list_remove(&next->link);
    list_append(&egress->running_lookups, &next->link);
    next->running = true;
    /* It fails only for want of memory or for a name that host_parse would have refused. */
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
    if (uv_getaddrinfo(egress->loop, &next->request, on_resolved, next->host, NULL, &hints) < 0)
        abort();
}

struct lookup *egress_lookup_start(struct egress *egress, const char *host, lookup_fn *done, void *arg)
{
    struct lookup *self = xnew(struct lookup);
    *self = (struct lookup){ .egress = egress, .host = xstrdup(host), .done = done, .arg = arg };
    list_append(&egress->waiting_lookups, &self->link);
    run_next(egress);
    return self;
}

void egress_lookup_cancel(struct lookup **self)
{
    struct lookup *lookup = take_ptr(self);
    if (lookup && lookup->running) {
        lookup->done = NULL;
        uv_cancel((uv_req_t *)&lookup->request);
    } else if (lookup) {
        lookup_free(lookup);
    }
}

void egress_lookups_abandon(struct egress *egress)
{
    list_each (lookup, &egress->running_lookups, struct lookup, link) {
        list_remove(&lookup->link);
        lookup->egress = NULL;
    }
}
