#include "broker/languages/inventory.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/languages/kernelspecs.h"
#include "broker/languages/shown_paths.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>

/* `python` and `pip`, for distributions that have only python3. */
#define PYTHON_SHIMS_INSIDE "/opt/cellblock/python/bin"

enum { MAX_CONTEXT_ID_BYTES = 64 };

static bool is_in_environment(const struct inventory *self, const char *path)
{
    return self->host_folder && path_is_within(path, self->inside_folder);
}

/* An image brings a whole system, so nothing of the host's is shown beside it. */
static bool is_image(const struct inventory *self)
{
    return is_in_environment(self, "/");
}

/* A new string: where the host has what a sandbox sees at `path`. */
static char *on_host(const struct inventory *self, const char *path)
{
    return is_in_environment(self, path) ? xasprintf("%s%s", self->host_folder, path + strlen(self->inside_folder))
                                         : xstrdup(path);
}

/* `prefix` is a sandbox's path, and "" for its root. */
static bool prefix_has(const struct inventory *self, const char *prefix, const char *pattern)
{
    auto_free char *folder = on_host(self, prefix);
    auto_buffer struct buffer whole = { 0 };
    for (const char *at = folder; *at; at++)
        buffer_printf(&whole, "%s%c", strchr("*?[]{}\\", *at) ? "\\" : "", *at);
    buffer_printf(&whole, "/%s", pattern);
    glob_t found;
    bool matched = glob(buffer_text(&whole), GLOB_NOSORT | GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    return matched;
}

static json_t *make_env(const struct interpreter *python, const struct strings *toolchains)
{
    json_t *env = json_copy(python->env);
    auto_buffer struct buffer path = { 0 };
    auto_free char *bin = path_parent(python->path);
    const char *own_path = json_get_text(python->env, "PATH");
    if (!own_path && strcmp(bin, "/usr/bin") != 0 && strcmp(bin, "/usr/local/bin") != 0)
        buffer_printf(&path, "%s:", bin);
    /* Toolchains come last: a conda prefix brings its own python, bash and more, which should shadow nothing. */
    buffer_printf(&path, "%s:" PYTHON_SHIMS_INSIDE, own_path ? own_path : SANDBOX_DEFAULT_PATH);
    for (size_t i = 0; i < toolchains->count; i++)
        buffer_printf(&path, ":%s/bin", toolchains->items[i]);
    json_object_set_new(env, "PATH", json_text(buffer_text(&path)));
    return env;
}

/* An environment's links lead to a sandbox's paths, so they are not followed. */
static bool take_program(struct inventory *self, const char *path)
{
    auto_free char *host_path = on_host(self, path);
    if (is_in_environment(self, path))
        return faccessat(AT_FDCWD, host_path, X_OK, AT_SYMLINK_NOFOLLOW) == 0;
    auto_free char *found = find_program(path, NULL);
    if (found)
        show_program(&self->shown, path);
    return found != NULL;
}

/* NULL if it is not installed. Programs outside /usr are added to what sandboxes see. */
static const char *locate(struct inventory *self, const char *command)
{
    auto_free char *folders = xstrdup(*command == '/' ? "/" : json_get_text(self->runtime.env, "PATH"));
    char *rest = folders;
    for (const char *folder; !json_object_get(self->programs, command) && (folder = strsep(&rest, ":"));) {
        auto_free char *path = *command == '/' ? xstrdup(command) : xasprintf("%s/%s", folder, command);
        if (*folder == '/' && take_program(self, path))
            json_object_set_new(self->programs, command, json_text(path));
    }
    return json_get_text(self->programs, command);
}

/* A placeholder or a relative path names something that exists only in the sandbox. */
static bool has_program(struct inventory *self, const json_t *command)
{
    const char *program = json_string_value(json_array_get(command, 0));
    return !program || program[0] == '{' || program[0] == '.' || locate(self, program);
}

static bool row_is_installed(struct inventory *self, const json_t *row)
{
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(row, "requires"), i, item)
        if (!prefix_has(self, "", json_string_value(item)))
            return false;
    json_array_foreach (json_object_get(row, "compile"), i, item)
        if (!has_program(self, item))
            return false;
    return has_program(self, json_object_get(row, "version")) && has_program(self, json_object_get(row, "run")) &&
           has_program(self, json_object_get(row, "inline"));
}

static void show_row_mounts(struct inventory *self, const json_t *row)
{
    size_t i;
    json_t *pattern;
    json_array_foreach (json_object_get(row, "mounts"), i, pattern) {
        glob_t found;
        if (glob(json_string_value(pattern), 0, NULL, &found) == 0)
            for (size_t match = 0; match < found.gl_pathc; match++)
                show_path(&self->shown, found.gl_pathv[match]);
        globfree(&found);
    }
}

/* A copy of `kernel` whose command and environment are expanded; NULL if its program is missing. */
static json_t *resolve_kernel(struct inventory *self, const json_t *kernel, const char *place_name, const char *place)
{
    json_auto_t *values = json_copy(self->values);
    json_object_set_new(values, place_name, json_text(place));
    auto_strings struct strings argv = { 0 };
    language_expand_command(json_object_get(kernel, "argv"), values, &argv);
    const char *program = locate(self, argv.items[0]);
    /* Jupyter reads a bare "python" as its own interpreter. */
    if (strcmp(argv.items[0], "python") == 0 || strcmp(argv.items[0], "python3") == 0)
        program = self->runtime.python;
    if (!program)
        return NULL;
    json_t *resolved = json_deep_copy(kernel);
    json_t *command = json_object_get(resolved, "argv");
    for (size_t i = 0; i < argv.count; i++)
        json_array_set_new(command, i, json_text(i == 0 ? program : argv.items[i]));
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(resolved, "env"), name, value) {
        auto_free char *expanded = language_expand(json_string_value(value), values);
        json_string_set(value, expanded);
    }
    return resolved;
}

static void add_row_kernel(struct inventory *self, const json_t *row, const struct strings *prefixes)
{
    const json_t *kernel = json_object_get(row, "kernel");
    const char *mark = json_get_text(kernel, "prefix_has");
    for (size_t i = 0; json_object_get(kernel, "argv") && i < prefixes->count; i++) {
        if (mark && !prefix_has(self, prefixes->items[i], mark))
            continue;
        json_t *resolved = resolve_kernel(self, kernel, "prefix", prefixes->items[i]);
        if (resolved) {
            json_object_set_new(self->kernels, json_get_text(row, "name"), resolved);
            return;
        }
    }
}

static bool has_kernel(const struct inventory *self, const json_t *row)
{
    const char *name = json_get_text(row, "name");
    return strcmp(name, "python") == 0 || json_object_get(self->kernels, name);
}

static char *context_id_for(const char *name)
{
    char *id = xmemdup(name, strnlen(name, MAX_CONTEXT_ID_BYTES));
    for (char *at = id; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '_')
            *at = '-';
    return id;
}

static void add_kernel_name(struct inventory *self, const char *alias, const char *name)
{
    auto_free char *folded = language_fold_name(alias);
    if (!json_object_get(self->kernel_names, folded))
        json_object_set_new(self->kernel_names, folded, json_text(name));
}

/* A kernelspec serves the row of its name or language if that has no kernel yet, and else stands under its own name. */
static void add_kernelspec(struct inventory *self, const struct language_table *table, const char *name,
                           const json_t *kernelspec)
{
    const char *language = json_get_text(kernelspec, "language");
    const json_t *named = language_table_find(table, name);
    const json_t *row = named || !language ? named : language_table_find(table, language);
    if (named && has_kernel(self, named))
        return;
    auto_free char *id = row && !has_kernel(self, row) ? xstrdup(json_get_text(row, "name")) : context_id_for(name);
    json_auto_t *kernel = resolve_kernel(self, kernelspec, "resource_dir", json_get_text(kernelspec, "folder"));
    if (!kernel || json_object_get(self->kernels, id))
        return;
    const json_t *known = json_object_get(row, "kernel");
    if (!json_object_get(kernel, "set_env") && json_get_bool(known, "portable_env")) {
        json_object_set(kernel, "set_env", json_object_get(known, "set_env"));
        json_object_set(kernel, "unset_env", json_object_get(known, "unset_env"));
    }
    kernelspec_show(kernel, &self->shown);
    json_object_set(self->kernels, id, kernel);
    add_kernel_name(self, id, id);
    add_kernel_name(self, name, id);
    if (language && *language && !row)
        add_kernel_name(self, language, id);
}

static void add_kernels(struct inventory *self, const struct inventory_sources *sources, const char *python_prefix)
{
    auto_strings struct strings prefixes = { 0 };
    strings_add(&prefixes, python_prefix);
    for (size_t i = 0; i < sources->toolchains->count; i++)
        strings_add(&prefixes, sources->toolchains->items[i]);
    strings_add(&prefixes, "/usr/local");
    strings_add(&prefixes, "/usr");
    const char *name;
    json_t *item;
    json_object_foreach (sources->table->rows, name, item)
        add_row_kernel(self, item, &prefixes);

    auto_strings struct strings folders = { 0 };
    if (!sources->kernelspec_folders)
        kernelspec_default_folders(&prefixes, &folders);
    for (size_t i = 0; i < json_array_size(sources->kernelspec_folders); i++)
        strings_add(&folders, json_string_value(json_array_get(sources->kernelspec_folders, i)));
    json_auto_t *kernelspecs = kernelspecs_read(&folders);
    json_object_foreach (kernelspecs, name, item)
        add_kernelspec(self, sources->table, name, item);
}

static void make_mounts(struct inventory *self, const char *support_folder)
{
    struct runtime *runtime = &self->runtime;
    runtime->mounts = xcalloc(self->shown.count + 1, sizeof *runtime->mounts);
    for (size_t i = 0; i < self->shown.count; i++)
        runtime->mounts[runtime->mount_count++].host_path = self->shown.items[i];
    runtime->mounts[runtime->mount_count++] = (struct jail_mount){ support_folder, LANGUAGE_SUPPORT_INSIDE };
}

struct inventory *inventory_new(const struct inventory_sources *sources, const struct interpreter *python)
{
    struct inventory *self = xnew(struct inventory);
    *self = (struct inventory){
        .runtime.python = xstrdup(python->path),
        .python_version = xstrdup(python->version),
        .values = json_pack("{s:o,s:s}", "python", json_text(python->path), "support", LANGUAGE_SUPPORT_INSIDE),
        .programs = json_object(),
        .jobs = json_object(),
        .kernels = json_object(),
        .kernel_names = json_object(),
        .host_folder = python->host_folder,
        .inside_folder = python->inside_folder,
    };
    json_auto_t *no_folders = json_array();
    struct inventory_sources own = *sources;
    struct strings no_toolchains = { 0 };
    if (is_image(self)) {
        own.toolchains = &no_toolchains;
        own.kernelspec_folders = no_folders;
    }
    self->runtime.env = make_env(python, own.toolchains);
    for (size_t i = 0; i < python->packages.count; i++)
        strings_add(&self->runtime.packages, python->packages.items[i]);
    for (size_t i = 0; i < python->shown.count; i++)
        strings_add(&self->shown, python->shown.items[i]);
    for (size_t i = 0; i < own.toolchains->count; i++)
        show_prefix(&self->shown, own.toolchains->items[i]);
    const char *name;
    json_t *row;
    json_object_foreach (sources->table->rows, name, row)
        if (row_is_installed(self, row))
            json_object_set(self->jobs, name, row);
    add_kernels(self, &own, python->prefix);
    self->first_row_mount = self->shown.count;
    json_object_foreach (self->jobs, name, row)
        if (!is_image(self))
            show_row_mounts(self, row);
    make_mounts(self, sources->support_folder);
    return self;
}

void inventory_destroy(struct inventory **self)
{
    struct inventory *inventory = take_ptr(self);
    if (!inventory)
        return;
    free(inventory->runtime.python);
    free(inventory->runtime.mounts);
    free(inventory->python_version);
    json_decref(inventory->runtime.env);
    json_decref(inventory->values);
    json_decref(inventory->programs);
    json_decref(inventory->jobs);
    json_decref(inventory->kernels);
    json_decref(inventory->kernel_names);
    strings_free(&inventory->runtime.packages);
    strings_free(&inventory->shown);
    free(inventory);
}

const struct inventory *inventory_of(const struct runtime *runtime)
{
    return container_of(runtime, const struct inventory, runtime);
}

void inventory_command(const struct inventory *self, const json_t *command, const json_t *values, struct strings *argv)
{
    size_t first = argv->count;
    language_expand_command(command, values, argv);
    const char *path = json_get_text(self->programs, json_string_value(json_array_get(command, 0)));
    if (path && argv->count > first) {
        free(argv->items[first]);
        argv->items[first] = xstrdup(path);
    }
}

bool inventory_mount_is_foreign(const struct inventory *self, const json_t *row, const struct jail_mount *mount)
{
    size_t i;
    json_t *pattern;
    json_array_foreach (json_object_get(row, "mounts"), i, pattern)
        if (fnmatch(json_string_value(pattern), mount->host_path, FNM_PATHNAME) == 0)
            return false;
    for (i = self->first_row_mount; !mount->inside_path && i < self->shown.count; i++)
        if (strcmp(self->shown.items[i], mount->host_path) == 0)
            return true;
    return false;
}
