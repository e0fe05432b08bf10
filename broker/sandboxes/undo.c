#include "broker/sandboxes/undo.h"

#include "base/memory.h"
#include "broker/sandboxes/keeper.h"
#include "kernel_mgr/context/interlude.h"

typedef void request_fn(struct saver *saver, const struct file_root *root, const char *context_id, const char *name,
                        snapshots_fn *done, void *arg);

struct undo_step {
    struct sandbox *sandbox;
    char *context_id, *name;
    request_fn *request;
    struct interlude *interlude;
    bool requested;
    snapshots_fn *done;
    void *arg;
};

static struct undo_step *step_new(struct undo_copy copy, request_fn *request, snapshots_fn *done, void *arg)
{
    struct undo_step *self = xnew(struct undo_step);
    *self = (struct undo_step){ .sandbox = copy.sandbox,
                                .context_id = xstrdup(copy.context_id),
                                .name = xstrdup(copy.name),
                                .request = request,
                                .done = done,
                                .arg = arg };
    return self;
}

static void finish(void *arg, json_t *result, const struct error *err)
{
    auto_free struct undo_step *self = arg;
    if (self->done)
        self->done(self->arg, result, err);
    interlude_end(&self->interlude);
    free(self->context_id);
    free(self->name);
}

static void ask_saver(void *arg)
{
    struct undo_step *self = arg;
    struct file_root root = sandbox_file_root(self->sandbox);
    self->requested = true;
    self->request(keeper_saver(self->sandbox->keeper), &root, self->context_id, self->name, finish, self);
}

struct undo_step *undo_copy_in_turn(struct undo_copy copy, snapshots_fn *done, void *arg)
{
    struct undo_step *self = step_new(copy, saver_copy_workspace, done, arg);
    self->interlude = context_interlude(sandbox_context(copy.sandbox, copy.context_id), ask_saver, self);
    return self;
}

void undo_step_cancel(struct undo_step **pointer)
{
    struct undo_step *self = take_ptr(pointer);
    if (!self)
        return;
    self->done = NULL;
    if (!self->requested)
        finish(self, NULL, NULL);
}

static void step_now(struct undo_copy copy, request_fn *request, snapshots_fn *done, void *arg)
{
    struct context *context = copy.sandbox->keeper ? sandbox_context(copy.sandbox, copy.context_id) : NULL;
    if (!context) {
        struct error err;
        error_set(&err, ERR_GONE, "the context is gone");
        done(arg, NULL, &err);
        return;
    }
    struct undo_step *self = step_new(copy, request, done, arg);
    self->interlude = context_interlude_now(context);
    ask_saver(self);
}

void undo_copy_now(struct undo_copy copy, snapshots_fn *done, void *arg)
{
    step_now(copy, saver_copy_workspace, done, arg);
}

void undo_put_back_now(struct undo_copy copy, snapshots_fn *done, void *arg)
{
    step_now(copy, saver_undo_workspace, done, arg);
}

void undo_drop(struct undo_copy copy)
{
    if (copy.sandbox->keeper)
        saver_drop_copy(keeper_saver(copy.sandbox->keeper), copy.context_id, copy.name);
}
