#include "broker/calls/arguments.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/principal.h"
#include "broker/broker.h"

static int check_code_size(const struct call *call, struct error *err)
{
    static const char *const names[] = { "code", "command" };
    size_t most = (size_t)json_get_integer(json_object_get(call->broker->config, "requests"), "code_bytes", 0);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t size = json_string_length(json_object_get(call->args, names[i]));
        if (size > most)
            return error_set(err, ERR_TOO_LARGE, "%s: the limit is %zu bytes, and this is %zu; send data as a file",
                             names[i], most, size);
    }
    return 0;
}

/* It is taken out of the arguments unless the row has a field of that name. */
static int take_agent_id(struct call *call, char **out, struct error *err)
{
    static const struct field fields[] = { { "agent_id", FIELD_STRING, .max = 128 }, { 0 } };
    json_t *args = call->args, *agent_id = json_object_get(args, "agent_id");
    if (!agent_id)
        return 0;
    json_auto_t *own = json_pack("{sO}", "agent_id", agent_id);
    if (!schema_find(call->operation->fields, "agent_id"))
        json_object_del(args, "agent_id");
    if (schema_check(fields, own, NULL, err) < 0)
        return -1;
    *out = xstrdup(json_get_text(own, "agent_id"));
    return 0;
}

int arguments_check(struct call *call, char **agent_id, struct error *err)
{
    if (call->operation->audience == AUDIENCE_ADMIN && !call->principal->admin)
        return error_set_code(err, ERR_FORBIDDEN, "admin_only", "%s needs the admin key", call->operation->name);
    if (take_agent_id(call, agent_id, err) < 0 || schema_check(call->operation->fields, call->args, NULL, err) < 0)
        return -1;
    return check_code_size(call, err);
}
