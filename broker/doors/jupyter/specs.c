#include "broker/doors/jupyter/specs.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/core/registry.h"
#include "kernel_mgr/context.h"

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

static void add_contexts(json_t *specs, const struct box *box)
{
    const char *dash = strrchr(box->id, '-');
    int shown = (dash ? (int)(dash + 1 - box->id) : 0) + SHORT_ID_DIGITS;
    const char *context_id;
    const struct context *context;
    for (size_t i = 0; (context = box_context_at(box, i, &context_id)); i++) {
        auto_free char *name = xasprintf("%s.%s", box->id, context_id);
        auto_free char *display_name = xasprintf("%s in %.*s", context_id, shown, box->id);
        add_spec(specs, name, display_name, context_info(context).language);
    }
}

json_t *specs_list(struct broker *broker, const struct principal *principal, const struct box *only)
{
    json_t *specs = json_object();
    if (only) {
        add_contexts(specs, only);
    } else {
        add_spec(specs, NEW_SANDBOX_SPEC, "Python (new sandbox)", "python");
        for (struct box *box = registry_next(broker->registry, NULL); box; box = registry_next(broker->registry, box))
            if (box_visible_to(box, principal))
                add_contexts(specs, box);
    }
    const char *first = json_object_iter_key(json_object_iter(specs));
    return json_pack("{ss so}", "default", first ? first : "", "kernelspecs", specs);
}
