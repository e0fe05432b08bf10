#include "broker/cli/client/waiting.h"

#include "base/json.h"
#include "broker/cli/print.h"

#include <string.h>

static const char *text_of(const json_t *object, const char *name)
{
    return json_get_text(object, name) ? json_get_text(object, name) : "?";
}

void waiting_tell(json_t *entry, json_t **told)
{
    const char *cause = text_of(entry, "waits_for");
    if (strcmp(cause, text_of(*told, "waits_for")) == 0)
        return;
    json_decref(*told);
    *told = json_incref(entry);
    const json_t *approval = json_object_get(entry, "approval");
    if (strcmp(cause, "approval") == 0)
        print_note("waiting for an admin to approve %s, until %.19sZ: cellblock approvals approve %s",
                   text_of(entry, "operation"), text_of(approval, "expires_at"), text_of(approval, "approval_id"));
    else if (strcmp(cause, "context") == 0)
        print_note("waiting for other work in this context to end; --timeout counts meanwhile");
    else if (strcmp(cause, "job_queue") == 0)
        print_note("waiting in the server's queue of jobs");
}
