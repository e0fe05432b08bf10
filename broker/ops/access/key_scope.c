#include "broker/ops/access/key_scope.h"

#include "base/json.h"
#include "broker/access/access.h"
#include "broker/broker.h"

#include <string.h>

int check_key_id(const json_t *value, struct error *err)
{
    size_t length = json_string_length(value);
    const char *allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
    if (length > 0 && length < KEY_ID_SIZE && strspn(json_string_value(value), allowed) == length)
        return 0;
    return error_set(err, ERR_INVALID, "is not the id of a key");
}

bool key_id_is_well_formed(const json_t *given)
{
    const char *text = json_string_value(given);
    struct error err;
    bool is_made = strncmp(text, "key_", 4) == 0 && strlen(text) == 20 && strspn(text + 4, "0123456789abcdef") == 16;
    return is_made || strcmp(text, ADMIN_KEY_ID) == 0 ||
           (strncmp(text, "config-", 7) == 0 && check_key_id(given, &err) == 0);
}

bool call_key_scope(struct call *call, const char **key_id)
{
    const struct principal *caller = call->principal;
    const char *asked = json_get_text(call->args, "key_id");
    *key_id = caller->admin ? NULL : caller->key_id;
    if (!asked)
        return true;
    if (!caller->admin && strcmp(asked, caller->key_id) != 0 && strcmp(asked, caller->name) != 0) {
        call_refuse(call, ERR_FORBIDDEN, "key_id: only an admin may name another key");
        return false;
    }
    struct error err;
    const struct principal *found = caller->admin ? access_find(call->broker->access, asked, &err) : caller;
    /* Records and workspaces outlast a key that was taken out of the config file, or lost with the database. */
    if (found) {
        json_object_set_new(call->args, "key_id", json_string(found->key_id));
    } else if (err.kind != ERR_NOT_FOUND || !key_id_is_well_formed(json_object_get(call->args, "key_id"))) {
        call_fail(call, &err);
        return false;
    }
    *key_id = json_get_text(call->args, "key_id");
    return true;
}

void call_answer(void *arg, json_t *result, const struct error *err)
{
    if (err)
        call_fail(arg, err);
    else
        call_reply(arg, json_incref(result));
}
