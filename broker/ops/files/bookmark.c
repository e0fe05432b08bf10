#include "broker/ops/files/bookmark.h"

#include "base/events.h"
#include "base/memory.h"

#define KEEP_MS 10000

struct bookmark {
    struct sandbox_observer observer;
    struct timer *expiry;
    struct walk_memory memory;
};

static void bookmark_free(void *arg)
{
    auto_free struct bookmark *self = arg;
    list_remove(&self->observer.link);
    timer_destroy(&self->expiry);
    walk_memory_free(&self->memory);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    bookmark_free(container_of(observer, struct bookmark, observer));
}

struct walk_memory bookmark_take(struct sandbox *sandbox)
{
    struct sandbox_observer *observer = sandbox_next_observer(sandbox, on_sandbox_changed, NULL);
    if (!observer)
        return (struct walk_memory){ 0 };
    struct bookmark *self = container_of(observer, struct bookmark, observer);
    struct walk_memory memory = self->memory;
    self->memory = (struct walk_memory){ 0 };
    bookmark_free(self);
    return memory;
}

void bookmark_keep(struct sandbox *sandbox, struct walk_memory memory)
{
    if (sandbox->state != SANDBOX_RUNNING || walk_memory_is_empty(&memory)) {
        walk_memory_free(&memory);
        return;
    }
    struct walk_memory other = bookmark_take(sandbox);
    walk_memory_free(&other);
    struct bookmark *self = xnew(struct bookmark);
    *self = (struct bookmark){ .observer.changed = on_sandbox_changed,
                               .expiry = timer_new(sandbox->broker->loop, bookmark_free, self),
                               .memory = memory };
    timer_start(self->expiry, KEEP_MS);
    sandbox_observe(sandbox, &self->observer);
}
