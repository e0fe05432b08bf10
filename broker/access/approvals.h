/* approvals.h: the calls that wait for an admin, as the admin sees them. Loop thread only.
 * Each is described as {approval_id, key_id, key_name, operation, args, requested_at, expires_at}. */
#pragma once

#include "broker/access/access.h"

/* A new array. Ids sort in the order of arrival. A NULL `key_id` lists every key's. */
json_t *approvals_list(struct access *self, const char *key_id);
/* These return a new description, or NULL with a 404. */
json_t *approvals_describe(struct access *self, const char *approval_id, struct error *err);
/* The waiting call goes on, or is refused with `reason` (may be NULL), on the next turn of the loop. */
json_t *approvals_decide(struct access *self, const char *approval_id, bool approved, const char *reason,
                         struct error *err);
