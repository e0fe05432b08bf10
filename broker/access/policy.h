/* policy.h: what one key may do, and how often. It reads no clock and keeps no state but its rate windows. */
#pragma once

#include "base/schema.h"
#include "broker/access/approvals.h"

/* In a policy, the name of the rule for every operation that runs code and has no action of its own. */
#define POLICY_ANY_CODE "any_code"
/* The operation whose rule can be narrowed: "call_tool:NAME" is for one tool, or for all those of one MCP server. */
#define POLICY_TOOL_CALL "call_tool"

struct policy;

/* {default, operations} */
extern const struct field policy_fields[];

/* References `description`, which was checked against policy_fields. NULL allows everything. */
struct policy *policy_new(json_t *description);
void policy_destroy(struct policy **self);

struct verdict {
    bool needs_approval;
    double approval_timeout_s; /* 0 if the rule sets none. */
};

/* Counts the call against its rate. Fails with 403 or 429. */
MUST_USE int policy_decide(struct policy *self, const struct admission_request *request, uint64_t now_ms,
                           struct verdict *verdict, struct error *err);

/* Whether such a call would always be denied. It reads only the request's operation, and counts nothing. */
bool policy_denies(const struct policy *self, const struct admission_request *request);

/* A warning if `description` holds back one way to run code and leaves the others open; otherwise NULL. */
const char *policy_loophole(const json_t *description);
