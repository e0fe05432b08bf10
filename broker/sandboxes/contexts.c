#include "broker/sandboxes/contexts.h"

#include "base/memory.h"
#include "broker/sandboxes/env.h"
#include "broker/sandboxes/sandbox.h"
#include "kernel_mgr/context/copies.h"
#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/wire/spec.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define PYTHON "python"

struct entry {
    struct list link;
    char *id;
    struct context *context;
};

struct contexts {
    struct list entries;
    struct context *spare;    /* The default Python context, started in the pool and not yet asked for. */
    struct list other_spares; /* Entries like it for other languages, until any context is made. */
    struct context *helper;
    unsigned helper_borrows;
    contexts_watch_fn *changed;
    void *changed_arg;
};

int check_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_' || name[length] == '-')
        length++;
    if (length == 0 || length > 64 || name[length])
        return error_set(err, ERR_INVALID, "must match [A-Za-z0-9_-]{1,64}, which \"%.80s\" does not", name);
    return 0;
}

struct contexts *contexts_new(void)
{
    struct contexts *self = xnew(struct contexts);
    list_init(&self->entries);
    list_init(&self->other_spares);
    return self;
}

void contexts_watch(struct contexts *self, contexts_watch_fn *changed, void *arg)
{
    self->changed = changed;
    self->changed_arg = arg;
}

static struct entry *find(const struct sandbox *self, const char *context_id)
{
    if (!self->contexts)
        return NULL;
    list_each (entry, &self->contexts->entries, struct entry, link) {
        if (strcmp(entry->id, context_id) == 0)
            return entry;
    }
    return NULL;
}

struct context *sandbox_context(const struct sandbox *self, const char *context_id)
{
    const struct entry *entry = find(self, context_id);
    return entry ? entry->context : NULL;
}

struct context *sandbox_context_at(const struct sandbox *self, size_t index, const char **context_id)
{
    if (!self->contexts)
        return NULL;
    list_each (entry, &self->contexts->entries, struct entry, link) {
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
    struct context *context = NULL;
    for (size_t i = 0; (context = sandbox_context_at(self, i, NULL)); i++)
        used += 1 + context_checkpoint_count(context);
    if ((int64_t)used >= self->record.limits.contexts)
        return error_set_code(err, ERR_CONFLICT, "too_many_contexts",
                              "the sandbox is at its limit of %" PRId64 " contexts and checkpoints: delete one first",
                              self->record.limits.contexts);
    return 0;
}

static struct entry *add_entry(struct list *entries, const char *context_id, struct context *context)
{
    struct entry *entry = xnew(struct entry);
    entry->id = xstrdup(context_id);
    entry->context = context;
    list_append(entries, &entry->link);
    return entry;
}

void sandbox_add_context(struct sandbox *self, const char *context_id, struct context *context)
{
    const struct entry *entry = add_entry(&self->contexts->entries, context_id, context);
    self->contexts->changed(self->contexts->changed_arg, entry->id, context);
}

static void remove_entry(struct entry *entry, const char *reason)
{
    list_remove(&entry->link);
    context_destroy(&entry->context, reason);
    free(entry->id);
    free(entry);
}

static void remove_entries(struct list *entries, const char *reason)
{
    list_each (entry, entries, struct entry, link)
        remove_entry(entry, reason);
}

static struct context *make_context(struct sandbox *self, const char *id, const struct kernel_spec *kernel,
                                    const char *cwd)
{
    struct jail_spec jail;
    profile_jail_spec(self->profile, &self->record.limits, &jail);
    json_auto_t *env = env_of_sandbox(&self->record, self->profile);
    auto_free char *folder = record_folder(&self->record, cwd);
    struct context_config config = {
        .id = id, .sandbox_id = self->id, .spec = kernel, .jail_spec = &jail, .cwd = folder, .env = env
    };
    return context_new(self->broker->kernels, self->jail, &config);
}

/* A spare whose kernel died in the pool would report variables as lost that never existed. */
static struct context *take_spare(struct sandbox *self, const char *context_id, const struct kernel_spec *kernel,
                                  const char *cwd)
{
    struct context **spare = &self->contexts->spare;
    if (!*spare || strcmp(context_id, PYTHON) != 0)
        return NULL;
    if (!kernel->python || (cwd && strcmp(cwd, self->record.home) != 0) || context_info(*spare).generation > 1)
        context_destroy(spare, "it was not needed");
    return take_ptr(spare);
}

/* Code cannot replace the workspace, which is a mount, and no link in it is followed. */
static bool has_start_file(const struct sandbox *self, const struct kernel_spec *kernel)
{
    for (size_t i = 0; i < kernel->start_files.count; i++) {
        auto_free char *path = xasprintf("." SANDBOX_WORKSPACE "/%s", kernel->start_files.items[i]);
        struct stat status;
        if (fstatat(jail_root_fd(self->jail), path, &status, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT)
            return true;
    }
    return false;
}

/* Only one that is as a kernel started now would be. The rest give their memory back. */
static struct context *take_other_spare(struct sandbox *self, const char *context_id, const struct kernel_spec *kernel,
                                        const char *cwd)
{
    struct context *taken = NULL;
    list_each (entry, &self->contexts->other_spares, struct entry, link) {
        if (strcmp(entry->id, context_id) == 0 && strcmp(entry->id, kernel->language) == 0 &&
            (!cwd || strcmp(cwd, SANDBOX_WORKSPACE) == 0) && !has_start_file(self, kernel))
            taken = take_ptr(&entry->context);
        remove_entry(entry, "it was not needed");
    }
    return taken;
}

struct context *sandbox_new_context(struct sandbox *self, const char *context_id, const char *language, const char *cwd,
                                    struct error *err)
{
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    if (profile_kernel_spec(self->profile, self->broker->languages, language, &kernel, err) < 0 ||
        sandbox_check_room(self, context_id, err) < 0)
        return NULL;
    struct context *context = take_other_spare(self, context_id, &kernel, cwd);
    if (!context)
        context = take_spare(self, context_id, &kernel, cwd);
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
    self->contexts->spare = make_unlisted(self, PYTHON, true, err);
    if (!self->contexts->spare)
        return -1;
    context_start(self->contexts->spare, started, arg);
    return 0;
}

void sandbox_stand_by(struct sandbox *self, bool stands_by)
{
    if (self->contexts && self->contexts->spare)
        context_stand_by(self->contexts->spare, stands_by);
}

void sandbox_adapt_spare(struct sandbox *self)
{
    const struct sandbox_record *record = &self->record;
    if (record_suits_ready_kernels(record))
        return;
    sandbox_end_other_spares(self);
    if (!self->contexts->spare)
        return;
    json_auto_t *env = env_of_sandbox(record, self->profile);
    context_set_env(self->contexts->spare, env, strcmp(record->home, SANDBOX_WORKSPACE) != 0 ? record->home : NULL);
}

void sandbox_start_other_spare(struct sandbox *self, const struct kernel_spec *kernel, context_done_fn *started,
                               void *arg)
{
    struct context *context = make_context(self, kernel->language, kernel, NULL);
    add_entry(&self->contexts->other_spares, kernel->language, context);
    context_start(context, started, arg);
}

void sandbox_end_other_spares(struct sandbox *self)
{
    remove_entries(&self->contexts->other_spares, "it was not needed");
}

struct context *sandbox_borrow_helper(struct sandbox *self, struct error *err)
{
    struct contexts *contexts = self->contexts;
    if (!contexts->helper)
        contexts->helper = make_unlisted(self, "(helper)", false, err);
    contexts->helper_borrows += contexts->helper != NULL;
    return contexts->helper;
}

void sandbox_return_helper(struct sandbox *self)
{
    if (self->contexts && --self->contexts->helper_borrows == 0 && self->contexts->helper)
        context_destroy(&self->contexts->helper, "its work was done");
}

void sandbox_remove_context(struct sandbox *self, const char *context_id, const char *reason)
{
    struct entry *entry = find(self, context_id);
    if (!entry)
        return;
    auto_free char *id = xstrdup(context_id);
    remove_entry(entry, reason);
    self->contexts->changed(self->contexts->changed_arg, id, NULL);
}

void contexts_destroy(struct contexts **pointer, const char *reason)
{
    auto_free struct contexts *self = take_ptr(pointer);
    if (!self)
        return;
    remove_entries(&self->entries, reason);
    remove_entries(&self->other_spares, reason);
    if (self->spare)
        context_destroy(&self->spare, reason);
    if (self->helper)
        context_destroy(&self->helper, reason);
}
