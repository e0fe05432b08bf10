#include "kernel_mgr/context/interlude.h"

#include "base/memory.h"

/* Two parts, since the queue and the owner may each let go first. */
struct interlude {
    struct resting *resting;
    event_fn *began;
    void *arg;
};

struct resting {
    struct turn turn;
    struct interlude *interlude;
};

static struct interlude *interlude_of(struct turn *turn)
{
    return container_of(turn, struct resting, turn)->interlude;
}

static void begin(struct turn *turn)
{
    if (interlude_of(turn)->began)
        interlude_of(turn)->began(interlude_of(turn)->arg);
}

static bool on_kernel_ended(struct turn *turn, const struct kernel_end *end)
{
    (void)turn;
    (void)end;
    return false;
}

static void release(struct turn *turn)
{
    if (interlude_of(turn))
        interlude_of(turn)->resting = NULL;
}

struct interlude *context_interlude(struct context *context, event_fn *began, void *arg)
{
    static const struct turn_type type = {
        .needs_no_kernel = true, .begin = begin, .kernel_ended = on_kernel_ended, .release = release
    };
    struct interlude *self = xnew(struct interlude);
    *self = (struct interlude){ xnew(struct resting), began, arg };
    *self->resting = (struct resting){ .turn.type = &type, .interlude = self };
    turn_enqueue(context_queue(context), &self->resting->turn, 0);
    return self;
}

struct interlude *context_interlude_now(struct context *context)
{
    struct interlude *self = context_interlude(context, NULL, NULL);
    turn_hurry(&self->resting->turn);
    return self;
}

void interlude_end(struct interlude **pointer)
{
    auto_free struct interlude *self = take_ptr(pointer);
    if (!self || !self->resting)
        return;
    self->resting->interlude = NULL;
    if (self->resting->turn.queue)
        turn_reply(&self->resting->turn, NULL);
}
