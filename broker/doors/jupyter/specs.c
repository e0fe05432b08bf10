#include "broker/doors/jupyter/specs.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/policy.h"
#include "broker/sandboxes/registry.h"
#include "kernel_mgr/context/context.h"

#include <string.h>

/* Enough of a sandbox's id to tell it from the others on a launcher's tile. */
#define SHORT_ID_DIGITS 8

static void add_spec(json_t *specs, const char *name, const char *display_name, const char *language)
{
    json_object_set_new(specs, name,
                        json_pack("{ss s{} s{ss ss s[] ss s{sb}}}", "name", name, "resources", "spec", "display_name",
                                  display_name, "language", language, "argv", "interrupt_mode", "message", "metadata",
                                  "debugger", strcmp(language, "python") == 0));
}

static void add_contexts(json_t *specs, const struct sandbox *sandbox)
{
    const char *dash = strrchr(sandbox->id, '-');
    int shown = (dash ? (int)(dash + 1 - sandbox->id) : 0) + SHORT_ID_DIGITS;
    const char *context_id;
    const struct context *context;
    for (size_t i = 0; (context = sandbox_context_at(sandbox, i, &context_id)); i++) {
        auto_free char *name = xasprintf("%s.%s", sandbox->id, context_id);
        auto_free char *display_name = xasprintf("%s in %.*s", context_id, shown, sandbox->id);
        add_spec(specs, name, display_name, context_info(context).language);
    }
}

/* Returns -1 past the rule's rate. Frontends poll, so what needs approval is left out rather than asked for. */
static int may_list(struct principal *principal, const char *operation, struct error *err)
{
    struct admission_request request = { .principal = principal, .operation = operation };
    struct verdict verdict;
    if (policy_decide(principal->policy, &request, clock_monotonic_ms(), &verdict, err) < 0)
        return err->kind == ERR_FORBIDDEN ? false : -1;
    if (verdict.needs_approval)
        error_set_code(err, ERR_FORBIDDEN, "policy_denied", "this key's policy wants approval for %s", operation);
    return !verdict.needs_approval;
}

static int add_listable(json_t *specs, struct registry *registry, struct principal *principal, struct error *err)
{
    int lists_all = may_list(principal, "list_sandboxes", err);
    const struct sandbox *own = registry_default(registry, principal, NULL);
    for (const struct sandbox *sandbox = NULL; (sandbox = registry_next(registry, sandbox));)
        if (sandbox == own || (lists_all > 0 && sandbox_visible_to(sandbox, principal)))
            add_contexts(specs, sandbox);
    return lists_all < 0 ? -1 : 0;
}

json_t *specs_list(struct broker *broker, struct principal *principal, const struct sandbox *only, struct error *err)
{
    json_auto_t *specs = json_object();
    int lists_contexts = may_list(principal, "list_contexts", err);
    if (lists_contexts < 0 || (only && !lists_contexts))
        return NULL;
    if (only) {
        add_contexts(specs, only);
    } else {
        add_spec(specs, NEW_SANDBOX_SPEC, "Python (new sandbox)", "python");
        if (lists_contexts && add_listable(specs, broker->registry, principal, err) < 0)
            return NULL;
    }
    const char *first = json_object_iter_key(json_object_iter(specs));
    return json_pack("{ss sO}", "default", first ? first : "", "kernelspecs", specs);
}
