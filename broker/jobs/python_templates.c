#include "broker/jobs/python_templates.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/languages/language_table.h"
#include "kernel_mgr/kernel/kernel_host.h"

#include <ctype.h>
#include <string.h>

struct templates *python_templates_new(struct broker *broker)
{
    static const struct strings no_modules = { 0 };
    const struct kernel_shared *kernels = kernel_host_shared(broker->kernels);
    if (!kernels->templates)
        return NULL;
    return templates_new(broker->loop, broker->spawner, TEMPLATES_FOR_JOBS, &no_modules, kernels->start_timeout_ms);
}

/* An operator's row may add flags or variables, which a fork could not take up. */
static bool runs_plain_python(const json_t *row)
{
    json_auto_t *plain = json_pack("[sss]", "{python}", "{file}", "{args}");
    return json_equal(json_object_get(row, "run"), plain) && !json_object_get(row, "compile") &&
           !json_object_get(row, "env");
}

static bool is_in_name(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

static bool has_word(const char *text, const char *end, const char *word, size_t size)
{
    for (const char *at = text; (at = memmem(at, (size_t)(end - at), word, size)); at += size)
        if ((at == text || !is_in_name(at[-1])) && (at + size == end || !is_in_name(at[size])))
            return true;
    return false;
}

/* Appends the lines that may import something. False if one follows a use of the environment, which may be there to
 * set what a library reads when it is imported. */
static bool gather_imports(const struct held_file *source, struct buffer *out)
{
    const char *end = source->data + source->size, *line = source->data, *last = source->data;
    for (const char *found; (found = memmem(line, (size_t)(end - line), "import", strlen("import")));) {
        const char *before = memrchr(line, '\n', (size_t)(found - line));
        const char *after = memchr(found, '\n', (size_t)(end - found));
        const char *start = before ? before + 1 : line;
        line = after ? after + 1 : end;
        buffer_append(out, start, (size_t)(line - start));
        buffer_append_text(out, "\n");
        while (found) {
            last = found;
            found = memmem(last + 1, (size_t)(line - last - 1), "import", strlen("import"));
        }
    }
    return !has_word(source->data, last, "environ", strlen("environ")) &&
           !has_word(source->data, last, "putenv", strlen("putenv"));
}

static bool is_imported(const struct buffer *imports, const char *module)
{
    const char *text = buffer_text(imports);
    for (const char *part = module;; part++) {
        size_t size = strcspn(part, ".");
        if (size == 0 || !has_word(text, text + imports->size, part, size))
            return false;
        part += size;
        if (!*part)
            return true;
    }
}

static void keep_imported(const struct broker *broker, const struct job_plan *plan, struct strings *preload)
{
    auto_strings struct strings offered = *preload;
    *preload = (struct strings){ 0 };
    const json_t *usual = offered.count ? NULL : json_object_get(json_object_get(broker->config, "kernel"), "preload");
    for (size_t i = 0; i < json_array_size(usual); i++)
        strings_add(&offered, json_string_value(json_array_get(usual, i)));
    auto_buffer struct buffer imports = { 0 };
    for (size_t i = 0; i < plan->files->count; i++)
        if (language_owns_file(plan->row, plan->files->files[i].path) &&
            !gather_imports(&plan->files->files[i], &imports))
            return;
    for (size_t i = 0; i < offered.count; i++)
        if (is_imported(&imports, offered.items[i]))
            strings_add(preload, offered.items[i]);
}

bool python_template_recipe(const struct broker *broker, const struct job_plan *plan, struct recipe *out)
{
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec spec = { 0 };
    /* Linux lays a process out for its stack limit when it starts a program. */
    if (!runs_plain_python(plan->row) || json_object_get(json_object_get(plan->args, "limits"), "stack_mb") ||
        profile_kernel_spec(plan->profile, broker->languages, "python", &spec, &(struct error){ 0 }) < 0)
        return false;
    keep_imported(broker, plan, &spec.preload);
    struct jail_spec jail;
    profile_jail_spec(plan->profile, &plan->profile->limits, &jail);
    recipe_init(out, &spec, &jail, NULL, NULL);
    return true;
}
