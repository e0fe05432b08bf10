/* The interpreter plane: a sandbox's contexts as E2B shows them. */
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/entries.h"
#include "broker/doors/e2b/execute.h"
#include "broker/doors/e2b/planes.h"

#include <string.h>

static const char *const promised_languages[] = { "python", "javascript" };

/* E2B lists its Python and JavaScript contexts from the start. Here they are listed too, and made on first use. */
static bool is_promised(const char *context_id)
{
    for (size_t i = 0; i < COUNT_OF(promised_languages); i++)
        if (strcmp(context_id, promised_languages[i]) == 0)
            return true;
    return false;
}

static void probe(struct visit *visit, const char *context_id, void (*done)(struct visit *, const json_t *))
{
    visit_call(visit, "probe_context", json_pack("{ss}", "context_id", context_id), (struct step){ .done = done });
}

/* On false the visit has been refused. */
static bool check_known(struct visit *visit, const char *context_id, const json_t *probed)
{
    bool known = json_get_bool(probed, "exists") || (is_promised(context_id) && json_get_bool(probed, "has_kernel"));
    if (!known)
        visit_refuse_with(visit, ERR_NOT_FOUND, "Context %.100s not found", context_id);
    return known;
}

/* The body's `language` without the spaces around it, as a new value; NULL if it has none. */
static json_t *language_of(const json_t *body)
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
    auto_free char *cwd = entries_absolute_path(visit->pass.home, given);
    json_t *args = json_pack("{ss so* ss}", "context_id", context_id, "language", language_of(visit->body), "cwd", cwd);
    visit_call(visit, "create_context", args, (struct step){ .done = on_created });
}

static void on_listed(struct visit *visit, const json_t *reply)
{
    json_t *contexts = take_ptr(&visit->kept);
    size_t index = 0;
    const json_t *context = NULL;
    json_array_foreach (json_object_get(reply, "contexts"), index, context)
        json_array_append_new(contexts, describe(context));
    visit_reply(visit, 200, contexts);
}

static void on_promise_probed(struct visit *visit, const json_t *probed)
{
    size_t *at = visit->state;
    const char *language = promised_languages[(*at)++];
    if (json_get_bool(probed, "has_kernel"))
        json_array_append_new(visit->kept,
                              json_pack("{ss ss ss}", "id", language, "language", language, "cwd", visit->pass.home));
    if (*at < COUNT_OF(promised_languages))
        probe(visit, promised_languages[*at], on_promise_probed);
    else
        visit_call(visit, "list_contexts", NULL, (struct step){ .done = on_listed });
}

static void handle_list(struct visit *visit)
{
    visit->kept = json_array();
    visit->state = xnew(size_t);
    visit->free_state = free;
    probe(visit, promised_languages[0], on_promise_probed);
}

static void reply_null(struct visit *visit, const json_t *reply)
{
    (void)reply;
    visit_reply(visit, 200, json_null());
}

static void on_change_probed(struct visit *visit, const json_t *probed)
{
    if (json_get_bool(probed, "exists"))
        visit_call(visit, http_method_is(visit->request, "DELETE") ? "delete_context" : "restart_context",
                   json_copy(visit->params), (struct step){ .done = reply_null });
    else if (check_known(visit, json_get_text(visit->params, "context_id"), probed))
        reply_null(visit, NULL);
}

static void handle_change(struct visit *visit)
{
    probe(visit, json_get_text(visit->params, "context_id"), on_change_probed);
}

static void on_execution_probed(struct visit *visit, const json_t *probed)
{
    if (check_known(visit, json_get_text(visit->body, "context_id"), probed))
        execute_code(visit, language_of(visit->body));
}

static void handle_execute(struct visit *visit)
{
    const char *context_id = json_get_text(visit->body, "context_id");
    if (context_id && json_object_get(visit->body, "language"))
        visit_refuse_with(visit, ERR_INVALID, "give context_id or language, not both");
    else if (context_id) /* The core would make a context of any name on first use. */
        probe(visit, context_id, on_execution_probed);
    else
        execute_code(visit, language_of(visit->body));
}

static void handle_health(struct visit *visit)
{
    visit_reply(visit, 204, NULL);
}

const struct route e2b_interpreter_routes[] = {
    { "GET", "/health", handle_health, .kind = PLANE_INTERPRETER },
    { "POST", "/execute", handle_execute, .kind = PLANE_INTERPRETER },
    { "POST", "/contexts", handle_create, .kind = PLANE_INTERPRETER },
    { "GET", "/contexts", handle_list, .kind = PLANE_INTERPRETER },
    { "POST", "/contexts/{context_id}/restart", handle_change, .kind = PLANE_INTERPRETER },
    { "DELETE", "/contexts/{context_id}", handle_change, .kind = PLANE_INTERPRETER },
    { 0 },
};
