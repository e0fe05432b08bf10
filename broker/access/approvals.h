/* approvals.h: the calls that wait for an admin. Loop thread only.
 * Each is described as {approval_id, key_id, key_name, operation, args, requested_at, expires_at}. */
#pragma once

#include "base/error.h"
#include "broker/access/principal.h"

#include <uv.h>

struct approval;
struct approvals;
struct feed;

struct approvals *approvals_new(uv_loop_t *loop);
/* Takes the config file's `access` section, for the calls that arrive from now on. */
void approvals_configure(struct approvals *self, const json_t *settings);
/* From now on, admins hear there of each call that begins or ceases to wait. */
void approvals_report_to(struct approvals *self, struct feed *feed);
/* Waiting calls are dropped with no callback. */
void approvals_destroy(struct approvals **self);

/* `refusal` is NULL if an admin approved. Otherwise it is a 403, `approval_denied` or `approval_expired`. */
typedef void approval_fn(void *arg, const struct error *refusal);

struct admission_request {
    struct principal *principal;
    const char *operation;
    const char *governed_by; /* Optional: another operation, whose rule applies if the policy does not name this one. */
    /* Set for every operation that runs code or feeds it to a process. Such an operation, unless the policy names
     * it, follows the policy's `any_code` rule. */
    bool runs_code;
    bool is_about_itself; /* It only tells a key about itself, so the policy's `default` does not deny it. */
    json_t *args;         /* Referenced while an approval waits; shown to the admin without the values of `env`. */
    approval_fn *decided;
    void *arg;
};

/* Valid until `decided` has run or it is cancelled. NULL, with a 429 or 503, if the call cannot wait. */
struct approval *approvals_ask(struct approvals *self, const struct admission_request *request, double rule_timeout_s,
                               struct error *err);
/* A new {approval_id, expires_at}: what its caller is told. */
json_t *approval_ticket(const struct approval *self);
/* The caller has left: `decided` never runs. Clears the pointer. Safe on NULL. */
void approval_cancel(struct approval **self);
/* Refuses the waiting calls of `principal`, or of everyone if it is NULL, on the next turn of the loop. */
void approvals_refuse(struct approvals *self, const struct principal *principal, const struct error *refusal);
/* Refuses every call that waits (503), and any later one. */
void approvals_close(struct approvals *self);

size_t approvals_count(const struct approvals *self);
/* A new array. Ids sort in the order of arrival. A NULL `key_id` lists every key's. */
json_t *approvals_list(struct approvals *self, const char *key_id);
/* These return a new description, or NULL with a 404. */
json_t *approvals_describe(struct approvals *self, const char *approval_id, struct error *err);
/* The waiting call goes on, or is refused with `reason` (may be NULL), on the next turn of the loop. */
json_t *approvals_decide(struct approvals *self, const char *approval_id, bool approved, const char *reason,
                         struct error *err);
