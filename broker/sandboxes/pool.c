#include "broker/sandboxes/pool.h"

#include "base/events.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/egress/egress.h"
#include "sandbox/wire/spec.h"

/* The caller that emptied a place gets the CPU first. */
#define REFILL_DELAY_MS 10
#define RETRY_DELAY_MS 5000

struct pool {
    struct broker *broker;
    const struct profile *profile;
    struct list places;
    size_t size, count;
    struct timer *refill;
    /* One at a time. Referenced until its kernel has started, even if it is taken meanwhile. */
    struct sandbox *filling;
    bool template_settled;
    json_t *languages;           /* As configured. */
    struct kernel_spec *kernels; /* Those of them that can run, Python aside. */
    size_t kernel_count;
    struct sandbox *warming; /* Like `filling`, for one of those kernels. */
};

/* It has the pool's reference to its sandbox. */
struct place {
    struct list link;
    struct sandbox_observer observer;
    struct pool *pool;
    struct sandbox *sandbox;
    size_t kernels_begun;
};

static struct sandbox *vacate(struct place *place, uint64_t refill_ms)
{
    struct sandbox *sandbox = place->sandbox;
    list_remove(&place->link);
    list_remove(&place->observer.link);
    place->pool->count--;
    sandbox_stand_by(sandbox, false);
    timer_start(place->pool->refill, refill_ms);
    free(place);
    return sandbox;
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    if (sandbox->state != SANDBOX_ENDED)
        return;
    vacate(container_of(observer, struct place, observer), RETRY_DELAY_MS);
    sandbox_unref(&sandbox);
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

static void on_other_kernel_started(void *arg, json_t *reply, const struct error *err)
{
    (void)reply;
    struct pool *self = arg;
    if (err && !self->warming->owner && self->warming->state != SANDBOX_ENDED && err->kind != ERR_GONE)
        log_warning("pool_failed", "cause", err->message);
    sandbox_unref(&self->warming);
    timer_start(self->refill, 0);
}

/* One at a time, since each keeps a core busy. */
static void start_other_kernel(struct pool *self)
{
    list_each (place, &self->places, struct place, link) {
        if (self->warming || place->kernels_begun == self->kernel_count)
            continue;
        self->warming = sandbox_ref(place->sandbox);
        sandbox_start_other_spare(place->sandbox, &self->kernels[place->kernels_begun++], on_other_kernel_started,
                                  self);
    }
}

static void on_refill(void *arg)
{
    struct pool *self = arg;
    if (!self->template_settled || self->filling)
        return;
    /* Only now, so that a burst of requests does not pay for it. */
    if (self->count >= self->size) {
        list_each (place, &self->places, struct place, link)
            sandbox_stand_by(place->sandbox, true);
        start_other_kernel(self);
        return;
    }
    struct error err;
    struct sandbox_record record;
    record_init(&record, self->broker->config, self->profile);
    struct sandbox *sandbox = sandbox_new(self->broker, self->profile, NULL, &record);
    struct place *place = xnew(struct place);
    *place = (struct place){ .observer.changed = on_sandbox_changed, .pool = self, .sandbox = sandbox };
    sandbox_observe(sandbox, &place->observer);
    list_append(&self->places, &place->link);
    self->count++;
    if (sandbox_start(sandbox, NULL, NULL, NULL, &err) < 0 ||
        sandbox_start_spare(sandbox, on_kernel_started, self, &err) < 0) {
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

struct pool *pool_new(struct broker *broker)
{
    struct pool *self = xnew(struct pool);
    *self = (struct pool){ .broker = broker, .refill = timer_new(broker->loop, on_refill, self) };
    list_init(&self->places);
    return self;
}

static void forget_languages(struct pool *self)
{
    while (self->kernel_count > 0)
        kernel_spec_free(&self->kernels[--self->kernel_count]);
    free(take_ptr(&self->kernels));
    json_decref(take_ptr(&self->languages));
}

static void choose_languages(struct pool *self, const json_t *languages)
{
    forget_languages(self);
    self->languages = json_deep_copy(languages);
    self->kernels = xcalloc(json_array_size(languages) + 1, sizeof *self->kernels);
    json_auto_t *seen = json_pack("{sb}", "python", true);
    for (size_t i = 0; i < json_array_size(languages); i++) {
        const char *name = json_string_value(json_array_get(languages, i));
        struct kernel_spec *kernel = &self->kernels[self->kernel_count];
        struct error err;
        if (profile_kernel_spec(self->profile, self->broker->languages, name, kernel, &err) < 0) {
            log_warning("pool_language_skipped", "cause", err.message);
        } else if (json_object_get(seen, kernel->language)) {
            kernel_spec_free(kernel);
        } else {
            json_object_set_new(seen, kernel->language, json_true());
            self->kernel_count++;
        }
    }
}

void pool_set_kind(struct pool *self, const struct profile *profile, const json_t *languages)
{
    if (profile == self->profile && json_equal(languages, self->languages))
        return;
    size_t size = self->size;
    pool_resize(self, 0);
    self->size = size;
    self->profile = profile;
    self->template_settled = false;
    choose_languages(self, languages);
    struct error err;
    if (profile_warm(profile, self->broker, on_template_settled, self, &err) < 0)
        log_warning("pool_failed", "cause", err.message);
}

void pool_resize(struct pool *self, size_t size)
{
    self->size = size;
    while (self->count > size)
        sandbox_end(container_of(self->places.previous, struct place, link)->sandbox, "deleted",
                    "the pool was emptied");
    timer_start(self->refill, 0);
}

void pool_destroy(struct pool **pointer)
{
    auto_free struct pool *self = take_ptr(pointer);
    if (!self)
        return;
    timer_destroy(&self->refill);
    forget_languages(self);
}

bool pool_fits(const struct pool *self, const struct profile *profile, const struct sandbox_record *record)
{
    const struct sandbox_limits *own = &self->profile->limits, *limits = &record->limits;
    return profile == self->profile && !record->workspace && !record->secrets && !record->narrowing &&
           record->network == egress_wanted(self->profile->network) && limits->memory_mb == own->memory_mb &&
           limits->cpus == own->cpus && limits->processes == own->processes && limits->disk_mb == own->disk_mb;
}

struct sandbox *pool_take(struct pool *self)
{
    struct place *oldest = list_first(&self->places, struct place, link);
    return oldest ? vacate(oldest, REFILL_DELAY_MS) : NULL;
}

struct sandbox *pool_take_ready(struct pool *self)
{
    const struct place *oldest = list_first(&self->places, struct place, link);
    return oldest && oldest->sandbox != self->filling && oldest->sandbox->state == SANDBOX_RUNNING ? pool_take(self)
                                                                                                   : NULL;
}

size_t pool_count(const struct pool *self)
{
    size_t count = 0;
    list_each (place, &self->places, struct place, link)
        count += place->sandbox != self->filling && place->sandbox != self->warming &&
                 place->kernels_begun == self->kernel_count;
    return count;
}
