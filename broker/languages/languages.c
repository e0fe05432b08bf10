#include "broker/languages/languages.h"

#include "base/install_paths.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/near_match.h"
#include "broker/languages/inventory.h"

#include <string.h>
#include <sys/stat.h>

/* Where the installer puts the optional kernels: for everyone, or beneath one user's data folder. */
#define SYSTEM_KERNELS "/usr/local/lib/cellblock/kernels"
#define USER_KERNELS "cellblock/kernels"
#define INSTALL_COMMAND "cellblock languages install"

enum { MAX_SUGGESTIONS = 5 };

struct known_runtime {
    char *request; /* "" for the default; NULL for an environment's. */
    struct inventory *inventory;
};

struct languages {
    struct language_table table;
    struct strings toolchains;
    char *support_folder;
    json_t *kernelspec_folders;
    struct known_runtime *runtimes;
    size_t runtime_count;
};

static const struct field path_field = { .type = FIELD_STRING, .min = 1 };

const struct field languages_settings[] = {
    { .name = "files",
      .type = FIELD_ARRAY,
      .item = &path_field,
      .help = "More language tables; a row replaces an earlier one of its name." },
    { .name = "toolchains",
      .type = FIELD_ARRAY,
      .item = &path_field,
      .max = 16,
      .help = "Installation prefixes that sandboxes see, with their bin folders at the end of PATH." },
    { .name = "kernelspec_folders",
      .type = FIELD_ARRAY,
      .item = &path_field,
      .help = "Jupyter data folders to search for kernels/NAME/kernel.json, in place of Jupyter's own." },
    { 0 },
};

static int read_tables(struct languages *self, const json_t *settings, struct error *err)
{
    auto_free char *shipped = install_share_path("languages.json", err);
    if (!shipped || language_table_read(&self->table, shipped, err) < 0)
        return -1;
    size_t i;
    json_t *path;
    json_array_foreach (json_object_get(settings, "files"), i, path)
        if (language_table_read(&self->table, json_string_value(path), err) < 0)
            return error_wrap(err, "languages.files");
    return 0;
}

static bool add_toolchain(struct languages *self, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0 || !S_ISDIR(status.st_mode))
        return false;
    if (!strings_contain(&self->toolchains, real))
        strings_add(&self->toolchains, real);
    return true;
}

static int find_toolchains(struct languages *self, const json_t *settings, struct error *err)
{
    size_t i;
    json_t *path;
    json_array_foreach (json_object_get(settings, "toolchains"), i, path)
        if (!add_toolchain(self, json_string_value(path)))
            return error_set(err, ERR_INVALID, "languages.toolchains: %s is not a folder", json_string_value(path));
    const char *xdg = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    auto_free char *own =
        xdg && *xdg ? xasprintf("%s/" USER_KERNELS, xdg) : xasprintf("%s/.local/share/" USER_KERNELS, home ? home : "");
    add_toolchain(self, own);
    add_toolchain(self, SYSTEM_KERNELS);
    return 0;
}

struct languages *languages_new(const json_t *settings, struct error *err)
{
    struct languages *self = xnew(struct languages);
    self->kernelspec_folders = json_incref(json_object_get(settings, "kernelspec_folders"));
    self->support_folder = install_share_path("language_support", err);
    if (!self->support_folder || read_tables(self, settings, err) < 0 || find_toolchains(self, settings, err) < 0)
        languages_destroy(&self);
    return self;
}

void languages_destroy(struct languages **self)
{
    struct languages *languages = take_ptr(self);
    if (!languages)
        return;
    for (size_t i = 0; i < languages->runtime_count; i++) {
        free(languages->runtimes[i].request);
        inventory_destroy(&languages->runtimes[i].inventory);
    }
    free(languages->runtimes);
    language_table_free(&languages->table);
    strings_free(&languages->toolchains);
    free(languages->support_folder);
    json_decref(languages->kernelspec_folders);
    free(languages);
}

const struct runtime *languages_add_runtime(struct languages *self, const struct interpreter *python)
{
    struct inventory_sources sources = { .table = &self->table,
                                         .toolchains = &self->toolchains,
                                         .support_folder = self->support_folder,
                                         .kernelspec_folders = self->kernelspec_folders };
    struct inventory *inventory = inventory_new(&sources, python);
    self->runtimes = xrealloc(self->runtimes, (self->runtime_count + 1) * sizeof *self->runtimes);
    self->runtimes[self->runtime_count++] = (struct known_runtime){ .inventory = inventory };
    return &inventory->runtime;
}

static const struct runtime *known_runtime(const struct languages *self, const char *interpreter)
{
    for (size_t i = 0; i < self->runtime_count; i++)
        if (self->runtimes[i].request && strcmp(self->runtimes[i].request, interpreter ? interpreter : "") == 0)
            return &self->runtimes[i].inventory->runtime;
    return NULL;
}

bool languages_have_runtime(const struct languages *self, const char *interpreter)
{
    return known_runtime(self, interpreter) != NULL;
}

const struct runtime *languages_adopt_runtime(struct languages *self, const char *interpreter,
                                              const struct interpreter *found)
{
    const struct runtime *runtime = known_runtime(self, interpreter);
    if (runtime)
        return runtime;
    runtime = languages_add_runtime(self, found);
    self->runtimes[self->runtime_count - 1].request = xstrdup(interpreter ? interpreter : "");
    return runtime;
}

const struct runtime *languages_runtime(struct languages *self, const char *interpreter, struct error *err)
{
    const struct runtime *runtime = known_runtime(self, interpreter);
    struct interpreter python;
    if (runtime || interpreter_find(interpreter, &python, err) < 0)
        return runtime;
    runtime = languages_adopt_runtime(self, interpreter, &python);
    interpreter_free(&python);
    return runtime;
}

const char *languages_canonical_name(const struct languages *self, const char *name)
{
    auto_free char *folded = language_fold_name(name);
    const char *canonical = json_get_text(self->table.names, folded);
    for (size_t i = 0; !canonical && i < self->runtime_count; i++)
        canonical = json_get_text(self->runtimes[i].inventory->kernel_names, folded);
    return canonical;
}

static void add_aliases(json_t *aliases, json_t *names, const char *name)
{
    const char *alias;
    json_t *canonical;
    json_object_foreach (names, alias, canonical)
        if (strcmp(json_string_value(canonical), name) == 0 && strcmp(alias, name) != 0)
            json_object_set_new(aliases, alias, json_true());
}

json_t *languages_aliases(const struct languages *self, const struct runtime *runtime, const char *name)
{
    json_auto_t *found = json_object();
    add_aliases(found, self->table.names, name);
    add_aliases(found, inventory_of(runtime)->kernel_names, name);
    json_t *aliases = json_array();
    const char *alias;
    json_t *unused;
    json_object_foreach (found, alias, unused)
        json_array_append_new(aliases, json_text(alias));
    return aliases;
}

static void add_near_matches(struct strings *matches, json_t *names, const char *typed)
{
    const char *alias;
    json_t *canonical;
    json_object_foreach (names, alias, canonical) {
        const char *name = json_string_value(canonical);
        if (matches->count < MAX_SUGGESTIONS && near_match(typed, alias) && !strings_contain(matches, name))
            strings_add(matches, name);
    }
}

static int refuse_unknown(const struct languages *self, const struct inventory *inventory, const char *name,
                          struct error *err)
{
    auto_strings struct strings matches = { 0 };
    add_near_matches(&matches, self->table.names, name);
    add_near_matches(&matches, inventory->kernel_names, name);
    auto_buffer struct buffer hint = { 0 };
    for (size_t i = 0; i < matches.count; i++)
        buffer_printf(&hint, "%s%s",
                      i == 0                  ? "did you mean "
                      : i + 1 < matches.count ? ", "
                                              : " or ",
                      matches.items[i]);
    return error_set_code(err, ERR_INVALID, "unknown_language", "unknown language \"%.64s\": %s%s", name,
                          buffer_text(&hint), matches.count ? "?" : "GET /v1/languages lists those that run here");
}

static int refuse_missing(const json_t *row, struct error *err)
{
    const char *name = json_get_text(row, "name");
    auto_buffer struct buffer remedy = { 0 };
    size_t i;
    json_t *package;
    json_array_foreach (json_object_get(row, "packages"), i, package)
        buffer_printf(&remedy, "%s %s", i == 0 ? "install the package" : ",", json_string_value(package));
    if (remedy.size == 0)
        buffer_printf(&remedy, "install %s", json_string_value(json_array_get(json_object_get(row, "version"), 0)));
    return error_set_code(err, ERR_INVALID, "language_not_installed",
                          "%s is not installed on this host: %s (" INSTALL_COMMAND " %s), then restart cellblock", name,
                          buffer_text(&remedy), name);
}

static int refuse_no_kernel(const json_t *row, struct error *err)
{
    const char *name = json_get_text(row, "name"), *package = json_get_text(json_object_get(row, "kernel"), "package");
    if (json_object_get(json_object_get(row, "kernel"), "argv"))
        return error_set_code(err, ERR_INVALID, "language_not_installed",
                              "the %s kernel is not installed on this host: install %s%s (" INSTALL_COMMAND
                              " %s), then restart cellblock",
                              name, package ? "the package " : "it", package ? package : "", name);
    return error_set_code(err, ERR_INVALID, "language_unsupported",
                          "%s has no stateful kernel here: run it as a job (POST /v1/jobs, run_job), or install a "
                          "Jupyter kernelspec for it",
                          name);
}

static void fill_kernel_spec(const json_t *kernel, struct kernel_spec *out)
{
    language_expand_command(json_object_get(kernel, "argv"), NULL, &out->argv);
    const char *transport = json_get_text(kernel, "transport"), *interrupt = json_get_text(kernel, "interrupt_mode");
    out->env = json_deep_copy(json_object_get(kernel, "env"));
    /* Every kernel speaks TCP; ipc is optional. */
    out->tcp = !transport || strcmp(transport, "tcp") == 0;
    out->interrupt_by_message = interrupt && strcmp(interrupt, "message") == 0;
    out->signal_first = json_get_bool(kernel, "signal_first");
    out->raw_output = json_get_bool(kernel, "raw_output");
    const json_t *start_files = json_object_get(kernel, "start_files");
    for (size_t i = 0; i < json_array_size(start_files); i++)
        strings_add(&out->start_files, json_string_value(json_array_get(start_files, i)));
    out->save_code = xstrdup(json_get_text(kernel, "save"));
    out->load_code = xstrdup(json_get_text(kernel, "load"));
    out->init_code = xstrdup(json_get_text(kernel, "init"));
    out->after_interrupt_code = xstrdup(json_get_text(kernel, "after_interrupt"));
    out->set_env_code = xstrdup(json_get_text(kernel, "set_env"));
    out->unset_env_code = xstrdup(json_get_text(kernel, "unset_env"));
    out->set_stdin_code = xstrdup(json_get_text(kernel, "set_stdin"));
}

int languages_kernel(const struct languages *self, const struct runtime *runtime, const char *name,
                     struct kernel_spec *out, struct error *err)
{
    const struct inventory *inventory = inventory_of(runtime);
    const char *canonical = languages_canonical_name(self, name);
    if (canonical && strcmp(canonical, "python") == 0) {
        *out = (struct kernel_spec){ .language = xstrdup(canonical), .python = xstrdup(runtime->python) };
        return 0;
    }
    const json_t *kernel = canonical ? json_object_get(inventory->kernels, canonical) : NULL;
    if (!kernel) {
        const json_t *row = language_table_find(&self->table, name);
        return row ? refuse_no_kernel(row, err) : refuse_unknown(self, inventory, name, err);
    }
    *out = (struct kernel_spec){ .language = xstrdup(canonical) };
    fill_kernel_spec(kernel, out);
    return 0;
}

static const json_t *find_row(const struct languages *self, const struct inventory *inventory, const char *name,
                              struct error *err)
{
    const char *canonical = languages_canonical_name(self, name);
    const json_t *row = canonical ? language_table_find(&self->table, canonical) : NULL;
    if (!row && canonical)
        error_set_code(err, ERR_INVALID, "language_unsupported",
                       "%s is only a Jupyter kernel here: use it with run (run_code)", canonical);
    else if (!row)
        refuse_unknown(self, inventory, name, err);
    return row;
}

const json_t *languages_job_row(const struct languages *self, const struct runtime *runtime, const char *name,
                                const char *file_name, struct error *err)
{
    const struct inventory *inventory = inventory_of(runtime);
    const json_t *row = NULL;
    if (name)
        row = find_row(self, inventory, name, err);
    else if (!file_name || !(row = language_table_find_by_file(&self->table, file_name)))
        error_set(err, ERR_INVALID, "language: required, unless the first file's extension names one");
    if (row && !json_object_get(inventory->jobs, json_get_text(row, "name"))) {
        refuse_missing(row, err);
        return NULL;
    }
    return row;
}

int languages_inline_command(const struct languages *self, const struct runtime *runtime, const char *name,
                             struct strings *argv, struct error *err)
{
    const json_t *row = languages_job_row(self, runtime, name, NULL, err);
    if (!row)
        return -1;
    const json_t *command = json_object_get(row, "inline");
    if (!command)
        return error_set_code(err, ERR_INVALID, "language_unsupported",
                              "%s cannot run from inline code: run it as a job (POST /v1/jobs, run_job), or write a "
                              "file and start it with `command`",
                              json_get_text(row, "name"));
    const struct inventory *inventory = inventory_of(runtime);
    inventory_command(inventory, command, inventory->values, argv);
    return 0;
}
