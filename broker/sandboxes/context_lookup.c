#include "broker/sandboxes/context_lookup.h"

#include "base/buffer.h"
#include "base/json.h"
#include "broker/languages/languages.h"
#include "broker/sandboxes/registry.h"
#include "kernel_mgr/context/context.h"

#include <string.h>

#define PYTHON "python"

static void list_ids(const struct sandbox *sandbox, struct buffer *out)
{
    json_auto_t *all = sandbox_describe_contexts(sandbox);
    for (size_t i = 0; i < json_array_size(all); i++)
        buffer_printf(out, "%s%s", i ? ", " : "", json_get_text(json_array_get(all, i), "context_id"));
}

static void refuse_unknown(const struct sandbox *sandbox, const char *context_id, struct error *err)
{
    auto_buffer struct buffer ids = { 0 };
    list_ids(sandbox, &ids);
    error_set_code(err, ERR_NOT_FOUND, "context_not_found", "there is no context %s; %s%s", context_id,
                   ids.size ? "this sandbox has: " : "running code makes one", buffer_text(&ids));
}

struct context *context_lookup(const struct sandbox *sandbox, const char *context_id, struct error *err)
{
    struct context *context = sandbox_context(sandbox, context_id);
    if (!context)
        refuse_unknown(sandbox, context_id, err);
    return context;
}

json_t *context_lookup_description(const struct sandbox *sandbox, const char *context_id, struct error *err)
{
    json_auto_t *all = sandbox_describe_contexts(sandbox);
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (strcmp(json_get_text(json_array_get(all, i), "context_id"), context_id) == 0)
            return json_incref(json_array_get(all, i));
    }
    refuse_unknown(sandbox, context_id, err);
    return NULL;
}

static int check_stateful(const struct sandbox *sandbox, const char *language, struct error *err)
{
    __attribute__((cleanup(kernel_spec_free))) struct kernel_spec kernel = { 0 };
    return languages_kernel(sandbox->broker->languages, sandbox->profile->runtime, language, &kernel, err);
}

const char *context_language_for(const struct sandbox *sandbox, const char *context_id, const char *language)
{
    if (language)
        return language;
    struct error ignored;
    const char *named = context_id ? languages_canonical_name(sandbox->broker->languages, context_id) : NULL;
    return named && strcmp(named, context_id) == 0 && check_stateful(sandbox, named, &ignored) == 0 ? named : PYTHON;
}

struct context *context_for_caller(struct sandbox *sandbox, const char *context_id, const char *language,
                                   const char *cwd, struct error *err)
{
    bool is_first = !sandbox_context_at(sandbox, 0, NULL);
    struct context *context = sandbox_new_context(sandbox, context_id, language, cwd, err);
    if (context && is_first && !cwd && strcmp(context_id, context_info(context).language) == 0 &&
        strcmp(context_id, PYTHON) != 0)
        registry_note_first_language(sandbox->broker->registry, sandbox, context_id);
    return context;
}

static struct context *make_for_run(struct sandbox *sandbox, const char *context_id, const char *language,
                                    struct error *err)
{
    auto_buffer struct buffer others = { 0 }, notice = { 0 };
    list_ids(sandbox, &others);
    struct context *context = context_for_caller(sandbox, context_id, language, NULL, err);
    if (!context || (others.size == 0 && strcmp(context_id, context_info(context).language) == 0))
        return context;
    buffer_printf(&notice, "Started a new context, %s, with no variables.", context_id);
    if (others.size)
        buffer_printf(&notice, " It shares files, not variables, with: %s.", others.data);
    context_add_notice(context, NOTICE_CONTEXT_STARTED, "%s", notice.data);
    return context;
}

struct context *context_for_run(struct sandbox *sandbox, const char *context_id, const char *language,
                                struct error *err)
{
    const char *canonical = language ? languages_canonical_name(sandbox->broker->languages, language) : NULL;
    if (language && !canonical && check_stateful(sandbox, language, err) < 0)
        return NULL;
    if (!context_id)
        context_id = canonical ? canonical : PYTHON;
    struct context *context = sandbox_context(sandbox, context_id);
    if (!context)
        return make_for_run(sandbox, context_id, context_language_for(sandbox, context_id, canonical), err);
    const char *own = context_info(context).language;
    if (canonical && strcmp(canonical, own) != 0) {
        error_set_code(err, ERR_CONFLICT, "language_mismatch", "context %s runs %s, not %s: use another context_id",
                       context_id, own, canonical);
        return NULL;
    }
    return context;
}
