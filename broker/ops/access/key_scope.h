/* key_scope.h: what the operations on keys, approvals, the audit log and workspaces share. */
#pragma once

#include "broker/calls/handler.h"

#define KEY_SCOPE_FIELD                                                                                                \
    {                                                                                                                  \
        .name = "key_id", .type = FIELD_STRING, .check = check_key_id, .help = "For an admin: only this key's"         \
    }

int check_key_id(const json_t *value, struct error *err);

/* Sets `key_id` to whose things the call is about; NULL means everyone's. If a key asks about another's, this
 * refuses the call and returns false. */
MUST_USE bool call_key_scope(struct call *call, const char **key_id);
/* A callback that ends the call `arg` with `err`, or else with the borrowed `result`. */
void call_answer(void *arg, json_t *result, const struct error *err);
