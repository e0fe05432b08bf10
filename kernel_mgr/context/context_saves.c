#include "kernel_mgr/context/context_saves.h"

void context_keep_saves(struct context *self, const struct save_config *config)
{
    saves_keep(context_saves(self), config);
}

void context_save(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg)
{
    saves_save(context_saves(self), deadline_ms, done, arg);
}

void context_resume(struct context *self, const struct resumption *from, context_done_fn *done, void *arg)
{
    saves_resume(context_saves(self), from, done, arg);
}

void context_restore(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg)
{
    saves_restore(context_saves(self), deadline_ms, done, arg);
}

bool context_is_saved(const struct context *self)
{
    return saves_hold_all(context_saves(self));
}

int64_t context_saved_count(const struct context *self)
{
    return saves_count(context_saves(self));
}
