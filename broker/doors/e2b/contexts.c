#include "broker/doors/e2b/contexts.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/entries.h"
#include "broker/doors/e2b/execute.h"
#include "broker/doors/e2b/visit.h"
#include "broker/languages/languages.h"

#include <string.h>

static const char *const promised_languages[] = { "python", "javascript" };

bool contexts_has(const struct visit *visit, const char *context_id)
{
    const struct sandbox *sandbox = visit_sandbox(visit);
    return sandbox && sandbox_context(sandbox, context_id);
}

static bool has_kernel(const struct sandbox *sandbox, const char *language)
{
    struct kernel_spec spec;
    struct error ignored;
    if (languages_kernel(sandbox->broker->languages, sandbox->profile->runtime, language, &spec, &ignored) < 0)
        return false;
    kernel_spec_free(&spec);
    return true;
}

bool contexts_is_promised(const struct visit *visit, const char *context_id)
{
    const struct sandbox *sandbox = visit_sandbox(visit);
    for (size_t i = 0; sandbox && i < COUNT_OF(promised_languages); i++)
        if (strcmp(context_id, promised_languages[i]) == 0)
            return !sandbox_context(sandbox, context_id) && has_kernel(sandbox, context_id);
    return false;
}

json_t *contexts_language(const json_t *body)
{
    const char *name = json_get_text(body, "language");
    if (!name)
        return json_incref(json_object_get(body, "language"));
    name += strspn(name, " \t\n");
    size_t size = strlen(name);
    while (size > 0 && strchr(" \t\n", name[size - 1]))
        size--;
    return size > 0 ? json_stringn(name, size) : NULL;
}

static json_t *describe(const json_t *context)
{
    return json_pack("{sO sO sO}", "id", json_object_get(context, "context_id"), "language",
                     json_object_get(context, "language"), "cwd", json_object_get(context, "cwd"));
}

static void on_created(struct visit *visit, const json_t *context)
{
    visit_reply(visit, 200, describe(context));
}

static void handle_create(struct visit *visit)
{
    char context_id[UUID_TEXT_SIZE];
    random_uuid(context_id);
    const char *given = json_get_text(visit->body, "cwd");
    auto_free char *cwd = entries_absolute_path(visit->home, given);
    json_t *args =
        json_pack("{ss so* ss}", "context_id", context_id, "language", contexts_language(visit->body), "cwd", cwd);
    visit_call(visit, "create_context", args, (struct step){ .done = on_created });
}

static void on_listed(struct visit *visit, const json_t *reply)
{
    json_t *contexts = json_array();
    for (size_t i = 0; i < COUNT_OF(promised_languages); i++)
        if (contexts_is_promised(visit, promised_languages[i]))
            json_array_append_new(contexts, json_pack("{ss ss ss}", "id", promised_languages[i], "language",
                                                      promised_languages[i], "cwd", visit->home));
    size_t index = 0;
    const json_t *context = NULL;
    json_array_foreach (json_object_get(reply, "contexts"), index, context)
        json_array_append_new(contexts, describe(context));
    visit_reply(visit, 200, contexts);
}

static void handle_list(struct visit *visit)
{
    visit_call(visit, "list_contexts", NULL, (struct step){ .done = on_listed });
}

static void reply_null(struct visit *visit, const json_t *reply)
{
    (void)reply;
    visit_reply(visit, 200, json_null());
}

static void act_on_context(struct visit *visit, const char *operation)
{
    if (contexts_has(visit, visit->parameter))
        visit_call(visit, operation, json_pack("{ss}", "context_id", visit->parameter),
                   (struct step){ .done = reply_null });
    else if (contexts_is_promised(visit, visit->parameter))
        reply_null(visit, NULL);
    else
        visit_refuse_with(visit, ERR_NOT_FOUND, "Context %.100s not found", visit->parameter);
}

static void handle_restart(struct visit *visit)
{
    act_on_context(visit, "restart_context");
}

static void handle_remove(struct visit *visit)
{
    act_on_context(visit, "delete_context");
}

static void handle_health(struct visit *visit)
{
    visit_reply(visit, 204, NULL);
}

const struct route e2b_interpreter_routes[] = {
    { "GET", "/health", PLANE_INTERPRETER, .handle = handle_health },
    { "POST", "/execute", PLANE_INTERPRETER, .handle = execute_handle },
    { "POST", "/contexts", PLANE_INTERPRETER, .handle = handle_create },
    { "GET", "/contexts", PLANE_INTERPRETER, .handle = handle_list },
    { "POST", "/contexts/*/restart", PLANE_INTERPRETER, .handle = handle_restart },
    { "DELETE", "/contexts/*", PLANE_INTERPRETER, .handle = handle_remove },
    { 0 },
};
