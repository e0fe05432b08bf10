/* sandbox_contexts.c: the contexts of one sandbox. */
#include "broker/sandboxes/sandbox_private.h"

#include "base/memory.h"
#include "kernel_mgr/context/context.h"
#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/egress/egress.h"
#include "sandbox/wire/spec.h"

#include <inttypes.h>
#include <string.h>

#define PYTHON "python"

static struct sandbox_context *find(const struct sandbox *self, const char *context_id)
{
    list_each (entry, &self->internals->contexts, struct sandbox_context, link) {
        if (strcmp(entry->id, context_id) == 0)
            return entry;
    }
    return NULL;
}

struct context *sandbox_context(const struct sandbox *self, const char *context_id)
{
    const struct sandbox_context *entry = find(self, context_id);
    return entry ? entry->context : NULL;
}

struct context *sandbox_context_at(const struct sandbox *self, size_t index, const char **context_id)
{
    list_each (entry, &self->internals->contexts, struct sandbox_context, link) {
        if (index-- > 0)
            continue;
        if (context_id)
            *context_id = entry->id;
        return entry->context;
    }
    return NULL;
}

int sandbox_check_room(const struct sandbox *self, const char *context_id, struct error *err)
{
    if (context_id && find(self, context_id))
        return error_set_code(err, ERR_CONFLICT, "context_exists", "context %s already exists", context_id);
    size_t used = 0;
    list_each (entry, &self->internals->contexts, struct sandbox_context, link)
        used += 1 + context_checkpoint_count(entry->context);
    if ((int64_t)used >= self->limits.contexts)
        return error_set_code(err, ERR_CONFLICT, "too_many_contexts",
                              "the sandbox is at its limit of %" PRId64 " contexts and checkpoints: delete one first",
                              self->limits.contexts);
    return 0;
}

void sandbox_add_context(struct sandbox *self, const char *context_id, struct context *context)
{
    struct sandbox_context *entry = xnew(struct sandbox_context);
    entry->id = xstrdup(context_id);
    entry->context = context;
    list_append(&self->internals->contexts, &entry->link);
}

/* The profile's variables are in the kernel's spec, which a template may see. These are the sandbox's own. */
static json_t *own_variables(const struct sandbox *self)
{
    const json_t *network = self->internals->network;
    json_t *variables = network ? egress_environment(network) : json_object();
    if (strcmp(self->home, SANDBOX_WORKSPACE) != 0)
        json_object_set_new(variables, "HOME", json_string(self->home));
    json_object_update(variables, self->env);
    return variables;
}

static struct context *make_context(struct sandbox *self, const char *id, const struct kernel_spec *kernel,
                                    const char *cwd)
{
    struct jail_spec jail;
    profile_jail_spec(self->profile, &self->limits, &jail);
    json_auto_t *env = own_variables(self);
    auto_free char *folder =
        !cwd || *cwd == '/' ? xstrdup(cwd ? cwd : self->home) : xasprintf("%s/%s", self->home, cwd);
    struct context_config config = {
        .id = id, .sandbox_id = self->id, .spec = kernel, .jail_spec = &jail, .cwd = folder, .env = env
    };
    return context_new(self->broker->kernels, self->jail, &config);
}

/* A spare whose kernel died in the pool would report variables as lost that never existed. */
static struct context *take_spare(struct sandbox *self, const char *context_id, const struct kernel_spec *kernel,
                                  const char *cwd)
{
    struct context **spare = &self->internals->spare;
    if (!*spare || strcmp(context_id, PYTHON) != 0)
        return NULL;
    if (!kernel->python || (cwd && strcmp(cwd, self->home) != 0) || context_info(*spare).generation > 1)
        context_destroy(spare, "it was not needed");
    return take_ptr(spare);
}

struct context *sandbox_new_context(struct sandbox *self, const char *context_id, const char *language, const char *cwd,
                                    struct error *err)
{
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    if (profile_kernel_spec(self->profile, self->broker->languages, language, &kernel, err) < 0 ||
        sandbox_check_room(self, context_id, err) < 0)
        return NULL;
    struct context *context = take_spare(self, context_id, &kernel, cwd);
    if (!context)
        context = make_context(self, context_id, &kernel, cwd);
    sandbox_add_context(self, context_id, context);
    return context;
}

static struct context *make_unlisted(struct sandbox *self, const char *id, bool for_user_code, struct error *err)
{
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    if (profile_kernel_spec(self->profile, self->broker->languages, PYTHON, &kernel, err) < 0)
        return NULL;
    if (!for_user_code)
        json_decref(take_ptr(&kernel.allowed_imports));
    return make_context(self, id, &kernel, NULL);
}

int sandbox_start_spare(struct sandbox *self, context_done_fn *started, void *arg, struct error *err)
{
    self->internals->spare = make_unlisted(self, PYTHON, true, err);
    if (!self->internals->spare)
        return -1;
    context_start(self->internals->spare, started, arg);
    return 0;
}

struct context *sandbox_borrow_helper(struct sandbox *self, struct error *err)
{
    struct sandbox_private *inner = self->internals;
    if (!inner->helper)
        inner->helper = make_unlisted(self, "(helper)", false, err);
    inner->helper_borrows += inner->helper != NULL;
    return inner->helper;
}

void sandbox_return_helper(struct sandbox *self)
{
    if (--self->internals->helper_borrows == 0 && self->internals->helper)
        context_destroy(&self->internals->helper, "its work was done");
}

static void remove_entry(struct sandbox_context *entry, const char *reason)
{
    list_remove(&entry->link);
    context_destroy(&entry->context, reason);
    free(entry->id);
    free(entry);
}

void sandbox_remove_context(struct sandbox *self, const char *context_id, const char *reason)
{
    struct sandbox_context *entry = find(self, context_id);
    if (entry)
        remove_entry(entry, reason);
}

void sandbox_destroy_contexts(struct sandbox *self, const char *reason)
{
    struct sandbox_private *inner = self->internals;
    list_each (entry, &inner->contexts, struct sandbox_context, link)
        remove_entry(entry, reason);
    if (inner->spare)
        context_destroy(&inner->spare, reason);
    if (inner->helper)
        context_destroy(&inner->helper, reason);
}
