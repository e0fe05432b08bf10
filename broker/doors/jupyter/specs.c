#include "broker/doors/jupyter/specs.h"

#include "base/json.h"
#include "base/memory.h"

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

static void add_context(json_t *specs, const json_t *context)
{
    const char *sandbox_id = json_get_text(context, "sandbox_id"), *context_id = json_get_text(context, "context_id");
    const char *dash = strrchr(sandbox_id, '-');
    int shown = (dash ? (int)(dash + 1 - sandbox_id) : 0) + SHORT_ID_DIGITS;
    auto_free char *name = xasprintf("%s.%s", sandbox_id, context_id);
    auto_free char *display_name = xasprintf("%s in %.*s", context_id, shown, sandbox_id);
    add_spec(specs, name, display_name, json_get_text(context, "language"));
}

json_t *specs_describe(const json_t *contexts, const json_t *environments, bool offers_new_sandbox)
{
    json_t *specs = json_object();
    if (offers_new_sandbox)
        add_spec(specs, NEW_SANDBOX_SPEC, "Python (new sandbox)", "python");
    for (size_t i = 0; offers_new_sandbox && i < json_array_size(environments); i++) {
        const json_t *environment = json_array_get(environments, i);
        auto_free char *display_name = xasprintf("Python (new sandbox, %s)", json_get_text(environment, "name"));
        if (json_get_bool(environment, "has_kernel"))
            add_spec(specs, json_get_text(environment, "name"), display_name, "python");
    }
    for (size_t i = 0; i < json_array_size(contexts); i++)
        add_context(specs, json_array_get(contexts, i));
    const char *first = json_object_iter_key(json_object_iter(specs));
    return json_pack("{ss so}", "default", first ? first : "", "kernelspecs", specs);
}
