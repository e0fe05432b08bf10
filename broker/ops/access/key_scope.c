#include "broker/ops/access/key_scope.h"

#include "base/json.h"
#include "broker/access/access.h"

#include <string.h>

int check_key_id(const json_t *value, struct error *err)
{
    size_t length = json_string_length(value);
    const char *allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
    if (length > 0 && length < KEY_ID_SIZE && strspn(json_string_value(value), allowed) == length)
        return 0;
    return error_set(err, ERR_INVALID, "is not the id of a key");
}

bool call_key_scope(struct call *call, const char **key_id)
{
    const struct principal *caller = call->principal;
    const char *asked = json_get_text(call->args, "key_id");
    *key_id = caller->admin ? asked : caller->key_id;
    if (caller->admin || !asked || strcmp(asked, caller->key_id) == 0)
        return true;
    call_refuse(call, ERR_FORBIDDEN, "key_id: only an admin may name another key");
    return false;
}

void call_answer(void *arg, json_t *result, const struct error *err)
{
    if (err)
        call_fail(arg, err);
    else
        call_reply(arg, json_incref(result));
}
