/* key_scope.h: what the operations on keys, approvals, the audit log and workspaces share. */
#pragma once

#include "broker/calls/handler.h"

#define KEY_SCOPE_FIELD                                                                                                \
    {                                                                                                                  \
        .name = "key_id", .type = FIELD_STRING, .min = 1, .max = 128,                                                  \
        .help = "For an admin: only this key's, by its id or name"                                                     \
    }

int check_key_id(const json_t *value, struct error *err);
/* Whether this JSON string has a form that the broker gives to ids. */
bool key_id_is_well_formed(const json_t *given);

/* Sets `key_id` to whose things the call is about; NULL means everyone's. A name in the call's `key_id` is replaced
 * by the id. If it names no key, or a key asks about another's, this refuses the call and returns false. */
MUST_USE bool call_key_scope(struct call *call, const char **key_id);
/* A callback that ends the call `arg` with `err`, or else with the borrowed `result`. */
void call_answer(void *arg, json_t *result, const struct error *err);
