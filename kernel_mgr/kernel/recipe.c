#include "kernel_mgr/kernel/recipe.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

#define PYTHON_SET_ENV "__import__('os').environb[bytes.fromhex('{name}')] = bytes.fromhex('{value}')"
#define PYTHON_UNSET_ENV "__import__('os').environb.pop(bytes.fromhex('{name}'), None)"

void recipe_init(struct recipe *self, const struct kernel_spec *spec, const struct jail_spec *jail, const char *cwd,
                 const json_t *env)
{
    *self = (struct recipe){ .jail = *jail,
                             .cwd = xstrdup(cwd ? cwd : SANDBOX_WORKSPACE),
                             .env = env ? json_deep_copy(env) : json_object() };
    kernel_spec_copy(&self->spec, spec);
    struct jail_mount *mounts = xcalloc(jail->mount_count + 1, sizeof *mounts);
    for (size_t i = 0; i < jail->mount_count; i++)
        mounts[i] = (struct jail_mount){ .host_path = xstrdup(jail->mounts[i].host_path),
                                         .inside_path = xstrdup(jail->mounts[i].inside_path) };
    self->jail.mounts = mounts;
    self->jail.workspace_folder = NULL;
}

void recipe_free(struct recipe *self)
{
    for (size_t i = 0; i < self->jail.mount_count; i++) {
        free((char *)self->jail.mounts[i].host_path);
        free((char *)self->jail.mounts[i].inside_path);
    }
    free((void *)self->jail.mounts);
    kernel_spec_free(&self->spec);
    free(self->cwd);
    json_decref(self->env);
    *self = (struct recipe){ 0 };
}

/* The program's own folder comes first, so that `pip` and `python` in a cell mean the kernel's. */
static json_t *search_path(const struct kernel_spec *spec)
{
    const char *program = spec->python ? spec->python : spec->argv.count ? spec->argv.items[0] : "";
    const char *slash = strrchr(program, '/');
    if (program[0] != '/' || slash == program)
        return json_string(SANDBOX_DEFAULT_PATH);
    return json_textf("%.*s:%s", (int)(slash - program), program, SANDBOX_DEFAULT_PATH);
}

json_t *recipe_shared_env(const struct recipe *self)
{
    json_t *env = env_base(self->jail.limits.cpus);
    json_object_set_new(env, "PATH", search_path(&self->spec));
    json_object_update(env, self->spec.env);
    return env;
}

json_t *recipe_env(const struct recipe *self)
{
    json_t *env = recipe_shared_env(self);
    json_object_update(env, self->env);
    return env;
}

static char *replace_all(const char *text, const char *pattern, const char *replacement)
{
    struct buffer out = { 0 };
    for (const char *found; (found = strstr(text, pattern)); text = found + strlen(pattern)) {
        buffer_append(&out, text, (size_t)(found - text));
        buffer_append_text(&out, replacement);
    }
    buffer_append_text(&out, text);
    return buffer_take(&out);
}

void recipe_stock_argv(const struct recipe *self, const char *connection_file, struct strings *out)
{
    if (self->spec.python) {
        const char *const words[] = { self->spec.python, LAUNCH_SCRIPT, "stock", "-f", connection_file };
        for (size_t i = 0; i < COUNT_OF(words); i++)
            strings_add(out, words[i]);
        return;
    }
    for (size_t i = 0; i < self->spec.argv.count; i++) {
        auto_free char *word = replace_all(self->spec.argv.items[i], "{connection_file}", connection_file);
        strings_add(out, word);
    }
}

bool recipe_has_env_code(const struct recipe *self)
{
    return self->spec.python || (self->spec.set_env_code && self->spec.unset_env_code);
}

static char *fill_in_hex(const char *code, const char *placeholder, const char *text, size_t size)
{
    auto_buffer struct buffer hex = { 0 };
    hex_encode(&hex, text, size);
    return replace_all(code, placeholder, buffer_text(&hex));
}

char *recipe_env_code(const struct recipe *self, const json_t *names, const json_t *values)
{
    const char *set = self->spec.python ? PYTHON_SET_ENV : self->spec.set_env_code;
    const char *unset = self->spec.python ? PYTHON_UNSET_ENV : self->spec.unset_env_code;
    struct buffer code = { 0 };
    const char *name;
    json_t *unused;
    json_object_foreach ((json_t *)names, name, unused) {
        const char *value = json_get_text(values, name);
        auto_free char *named = fill_in_hex(value ? set : unset, "{name}", name, strlen(name));
        auto_free char *line = fill_in_hex(named, "{value}", value ? value : "", value ? strlen(value) : 0);
        buffer_printf(&code, "%s%s", code.size ? "\n" : "", line);
    }
    return buffer_take(&code);
}

char *recipe_stdin_code(const struct recipe *self, const json_t *input)
{
    return fill_in_hex(self->spec.set_stdin_code, "{value}", input ? json_string_value(input) : "",
                       json_string_length(input));
}

char *recipe_code_with_path(const char *code, const char *path)
{
    return replace_all(code, "{path}", path);
}
