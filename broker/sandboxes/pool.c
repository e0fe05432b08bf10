#include "broker/sandboxes/pool.h"

#include "base/log.h"
#include "base/memory.h"
#include "broker/sandboxes/sandbox_private.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/wire/spec.h"

#include <string.h>

/* The caller that emptied a place gets the CPU first. */
#define REFILL_DELAY_MS 10
#define RETRY_DELAY_MS 5000

struct pool {
    struct broker *broker;
    const struct profile *profile;
    struct list sandboxes;
    size_t size, count;
    struct timer *refill;
    struct sandbox
        *filling; /* One at a time. Referenced until its kernel has started, even if it is taken meanwhile. */
    bool template_settled;
};

static void on_sandbox_ended(void *arg, struct sandbox *sandbox)
{
    struct pool *self = arg;
    list_remove(&sandbox->internals->link);
    self->count--;
    sandbox_unref(&sandbox);
    timer_start(self->refill, RETRY_DELAY_MS);
}

static void on_kernel_started(void *arg, json_t *reply, const struct error *err)
{
    (void)reply;
    struct pool *self = arg;
    struct sandbox *sandbox = take_ptr(&self->filling);
    if (err && !sandbox->owner && sandbox->state != SANDBOX_ENDED) {
        log_warning("pool_failed", "cause", err->message);
        sandbox_end(sandbox, "failed", err->message);
    }
    timer_start(self->refill, err && !sandbox->owner ? RETRY_DELAY_MS : 0);
    sandbox_unref(&sandbox);
}

static void on_refill(void *arg)
{
    struct pool *self = arg;
    if (!self->template_settled || self->filling || self->count >= self->size)
        return;
    struct error err;
    struct sandbox *sandbox = sandbox_new(self->broker, self->profile, &self->profile->limits);
    sandbox->internals->ended = on_sandbox_ended;
    sandbox->internals->ended_arg = self;
    list_append(&self->sandboxes, &sandbox->internals->link);
    self->count++;
    if (sandbox_start(sandbox, NULL, &err) < 0 || sandbox_start_spare(sandbox, on_kernel_started, self, &err) < 0) {
        log_warning("pool_failed", "cause", err.message);
        sandbox_end(sandbox, "failed", err.message);
        return;
    }
    self->filling = sandbox_ref(sandbox);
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
    list_init(&self->sandboxes);

    struct error err;
    struct jail_spec jail;
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    profile_jail_spec(profile, &profile->limits, &jail);
    if (profile_kernel_spec(profile, broker->languages, "python", &kernel, &err) < 0)
        log_warning("pool_failed", "cause", err.message);
    else
        kernel_host_warm(broker->kernels, &kernel, &jail, on_template_settled, self);
    return self;
}

void pool_resize(struct pool *self, size_t size)
{
    self->size = size;
    while (self->count > size)
        sandbox_end(&container_of(self->sandboxes.previous, struct sandbox_private, link)->sandbox, "deleted",
                    "the pool was emptied");
    timer_start(self->refill, 0);
}

void pool_destroy(struct pool **pointer)
{
    auto_free struct pool *self = take_ptr(pointer);
    if (self)
        timer_destroy(&self->refill);
}

bool pool_fits(const struct pool *self, const struct profile *profile, const struct sandbox_limits *limits)
{
    const struct sandbox_limits *own = &self->profile->limits;
    return profile == self->profile && limits->memory_mb == own->memory_mb && limits->cpus == own->cpus &&
           limits->processes == own->processes && limits->disk_mb == own->disk_mb;
}

struct sandbox *pool_take(struct pool *self)
{
    struct sandbox_private *oldest = list_first(&self->sandboxes, struct sandbox_private, link);
    if (!oldest)
        return NULL;
    list_remove(&oldest->link);
    self->count--;
    timer_start(self->refill, REFILL_DELAY_MS);
    return &oldest->sandbox;
}

size_t pool_count(const struct pool *self)
{
    const struct sandbox *filling = self->filling;
    return self->count - (filling && !filling->owner && filling->state != SANDBOX_ENDED);
}
