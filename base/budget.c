#include "base/budget.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/memory.h"

#define GRACE_MS 1000
#define REVIEW_MS 100
/* A smaller limit only bounds what is pinned: ordinary replies would not survive it. */
#define LEAST_RELEASE_BYTES ((size_t)16 << 20)

struct budget {
    size_t limit, release_above, used, pinned;
    struct list holdings; /* Those that can be released and are not empty, the last touched last. */
    size_t count;
    struct timer *review;
    bool will_review;
};

static int by_most_waste(const void *a, const void *b, void *now_ms)
{
    double wastes[2];
    const struct holding *pair[] = { *(struct holding *const *)a, *(struct holding *const *)b };
    for (size_t i = 0; i < COUNT_OF(pair); i++)
        wastes[i] = (double)pair[i]->bytes * (double)(*(uint64_t *)now_ms - pair[i]->touched_ms + 1);
    return (wastes[0] < wastes[1]) - (wastes[0] > wastes[1]);
}

/* It goes somewhat below the limit, so that the next holding does not cost another sort. What is in its grace counts
 * as gone meanwhile: a small result must not pay for a large reply that will be read or dropped in a moment. */
static void release_some(struct budget *self)
{
    uint64_t now_ms = clock_monotonic_ms();
    size_t count = 0, spared = 0, target = self->release_above - self->release_above / 8;
    auto_free struct holding **ranked = (struct holding **)xcalloc(self->count + 1, sizeof *ranked);
    list_each (holding, &self->holdings, struct holding, link) {
        ranked[count++] = holding;
        spared += now_ms - holding->touched_ms < GRACE_MS ? holding->bytes : 0;
    }
    const struct holding *newest = count > 0 ? ranked[count - 1] : NULL;
    qsort_r((void *)ranked, count, sizeof *ranked, by_most_waste, &now_ms);
    for (size_t i = 0; i < count; i++) {
        struct holding *holding = ranked[i];
        bool is_fresh = now_ms - holding->touched_ms < GRACE_MS;
        if (is_fresh ? self->used <= 2 * self->release_above || holding == newest : self->used - spared <= target)
            continue;
        spared -= is_fresh ? holding->bytes : 0;
        holding->release(holding);
    }
}

static void review(void *arg)
{
    struct budget *self = arg;
    if (self->used > self->release_above)
        release_some(self);
    self->will_review = self->used > self->release_above;
    if (self->will_review)
        timer_start(self->review, REVIEW_MS);
}

struct budget *budget_new(uv_loop_t *loop, size_t limit)
{
    struct budget *self = xnew(struct budget);
    *self = (struct budget){ .limit = limit,
                             .release_above = limit > LEAST_RELEASE_BYTES ? limit : LEAST_RELEASE_BYTES,
                             .review = timer_new(loop, review, self) };
    list_init(&self->holdings);
    return self;
}

void budget_destroy(struct budget **self)
{
    if (*self)
        timer_destroy(&(*self)->review);
    free(take_ptr(self));
}

size_t budget_used(const struct budget *self)
{
    return self->used;
}

bool budget_can_pin(const struct budget *self, size_t bytes)
{
    return self->pinned + bytes <= self->limit;
}

void holding_init(struct holding *self, struct budget *budget, void (*release)(struct holding *self))
{
    *self = (struct holding){ .budget = budget, .release = release };
    list_init(&self->link);
}

void holding_set(struct holding *self, size_t bytes)
{
    struct budget *budget = self->budget;
    size_t before = self->bytes;
    if (bytes == before)
        return;
    self->bytes = bytes;
    budget->used += bytes - before;
    if (!self->release) {
        budget->pinned += bytes - before;
    } else if (before == 0) {
        budget->count++;
        holding_touch(self);
    } else if (bytes == 0) {
        budget->count--;
        list_remove(&self->link);
    }
    bool is_urgent =
        budget->used > 2 * budget->release_above && budget->used - (bytes - before) <= 2 * budget->release_above;
    if (budget->used > budget->release_above && (is_urgent || !budget->will_review)) {
        budget->will_review = true;
        timer_start(budget->review, 0);
    }
}

void holding_touch(struct holding *self)
{
    if (self->bytes == 0 || !self->release)
        return;
    self->touched_ms = clock_monotonic_ms();
    list_remove(&self->link);
    list_append(&self->budget->holdings, &self->link);
}
