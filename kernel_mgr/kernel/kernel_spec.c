#include "kernel_mgr/kernel/kernel_spec.h"

#include "base/memory.h"

static struct strings copy_strings(const struct strings *list)
{
    struct strings copy = { 0 };
    for (size_t i = 0; i < list->count; i++)
        strings_add(&copy, list->items[i]);
    return copy;
}

void kernel_spec_copy(struct kernel_spec *out, const struct kernel_spec *spec)
{
    *out = *spec;
    out->language = xstrdup(spec->language);
    out->env = json_deep_copy(spec->env);
    out->python = xstrdup(spec->python);
    out->preload = copy_strings(&spec->preload);
    out->allowed_imports = json_deep_copy(spec->allowed_imports);
    out->argv = copy_strings(&spec->argv);
    out->start_files = copy_strings(&spec->start_files);
    out->save_code = xstrdup(spec->save_code);
    out->load_code = xstrdup(spec->load_code);
    out->init_code = xstrdup(spec->init_code);
    out->after_interrupt_code = xstrdup(spec->after_interrupt_code);
    out->set_env_code = xstrdup(spec->set_env_code);
    out->unset_env_code = xstrdup(spec->unset_env_code);
    out->set_stdin_code = xstrdup(spec->set_stdin_code);
}

void kernel_spec_free(struct kernel_spec *self)
{
    free(self->language);
    json_decref(self->env);
    free(self->python);
    strings_free(&self->preload);
    json_decref(self->allowed_imports);
    strings_free(&self->argv);
    strings_free(&self->start_files);
    free(self->save_code);
    free(self->load_code);
    free(self->init_code);
    free(self->after_interrupt_code);
    free(self->set_env_code);
    free(self->unset_env_code);
    free(self->set_stdin_code);
    *self = (struct kernel_spec){ 0 };
}
