#include "kernel_mgr/kernel/later.h"

#include "base/memory.h"

struct later {
    uv_idle_t handle; /* Never started: only its close callback is wanted. */
    event_fn *work;
    void *arg;
};

static void on_closed(uv_handle_t *handle)
{
    auto_free struct later *self = container_of(handle, struct later, handle);
    self->work(self->arg);
}

void call_later(uv_loop_t *loop, event_fn *work, void *arg)
{
    struct later *self = xnew(struct later);
    self->work = work;
    self->arg = arg;
    uv_idle_init(loop, &self->handle);
    uv_close((uv_handle_t *)&self->handle, on_closed);
}

void free_later(uv_loop_t *loop, void *pointer)
{
    call_later(loop, free, pointer);
}
