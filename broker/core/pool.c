#include "broker/core/pool.h"

#include "base/log.h"
#include "base/memory.h"
#include "broker/core/box_private.h"
#include "kernel_mgr/kernel_host.h"
#include "kernel_mgr/kernel_spec.h"
#include "sandbox/spec.h"

#include <string.h>

/* The caller that emptied a place gets the CPU first. */
#define REFILL_DELAY_MS 10
#define RETRY_DELAY_MS 5000

struct pool {
    struct broker *broker;
    const struct profile *profile;
    struct list boxes;
    size_t size, count;
    struct timer *refill;
    struct box *filling; /* One at a time. Referenced until its kernel has started, even if it is taken meanwhile. */
    bool template_settled;
};

static void on_box_ended(void *arg, struct box *box)
{
    struct pool *self = arg;
    list_remove(&box->internals->link);
    self->count--;
    box_unref(&box);
    timer_start(self->refill, RETRY_DELAY_MS);
}

static void on_kernel_started(void *arg, json_t *reply, const struct error *err)
{
    (void)reply;
    struct pool *self = arg;
    struct box *box = take_ptr(&self->filling);
    if (err && !box->owner && box->state != BOX_ENDED) {
        log_warning("pool_failed", "cause", err->message);
        box_end(box, "failed", err->message);
    }
    timer_start(self->refill, err && !box->owner ? RETRY_DELAY_MS : 0);
    box_unref(&box);
}

static void on_refill(void *arg)
{
    struct pool *self = arg;
    if (!self->template_settled || self->filling || self->count >= self->size)
        return;
    struct error err;
    struct box *box = box_new(self->broker, self->profile, &self->profile->limits);
    box->internals->ended = on_box_ended;
    box->internals->ended_arg = self;
    list_append(&self->boxes, &box->internals->link);
    self->count++;
    if (box_start(box, NULL, &err) < 0 || box_start_spare(box, on_kernel_started, self, &err) < 0) {
        log_warning("pool_failed", "cause", err.message);
        box_end(box, "failed", err.message);
        return;
    }
    self->filling = box_ref(box);
}

static void on_template_settled(void *arg)
{
    struct pool *self = arg;
    self->template_settled = true;
    timer_start(self->refill, 0);
}

struct pool *pool_new(struct broker *broker, const struct profile *profile)
{
    struct pool *self = xnew(struct pool);
    *self = (struct pool){ .broker = broker, .profile = profile, .refill = timer_new(broker->loop, on_refill, self) };
    list_init(&self->boxes);

    struct error err;
    struct sandbox_spec sandbox;
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    profile_sandbox_spec(profile, &profile->limits, &sandbox);
    if (profile_kernel_spec(profile, broker->languages, "python", &kernel, &err) < 0)
        log_warning("pool_failed", "cause", err.message);
    else
        kernel_host_warm(broker->kernels, &kernel, &sandbox, on_template_settled, self);
    return self;
}

void pool_resize(struct pool *self, size_t size)
{
    self->size = size;
    while (self->count > size)
        box_end(&container_of(self->boxes.previous, struct box_private, link)->box, "deleted", "the pool was emptied");
    timer_start(self->refill, 0);
}

void pool_destroy(struct pool **pointer)
{
    auto_free struct pool *self = take_ptr(pointer);
    if (self)
        timer_destroy(&self->refill);
}

bool pool_fits(const struct pool *self, const struct profile *profile, const struct box_limits *limits)
{
    const struct box_limits *own = &self->profile->limits;
    return profile == self->profile && limits->memory_mb == own->memory_mb && limits->cpus == own->cpus &&
           limits->processes == own->processes && limits->disk_mb == own->disk_mb;
}

struct box *pool_take(struct pool *self)
{
    struct box_private *oldest = list_first(&self->boxes, struct box_private, link);
    if (!oldest)
        return NULL;
    list_remove(&oldest->link);
    self->count--;
    timer_start(self->refill, REFILL_DELAY_MS);
    return &oldest->box;
}

size_t pool_count(const struct pool *self)
{
    const struct box *filling = self->filling;
    return self->count - (filling && !filling->owner && filling->state != BOX_ENDED);
}
