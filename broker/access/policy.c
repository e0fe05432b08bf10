#include "broker/access/policy.h"

#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"

#include <string.h>

static const struct field rate_fields[] = {
    { .name = "max", .type = FIELD_INTEGER, .required = true, .min = 1, .max = 100000, .help = "Calls allowed" },
    { .name = "per_s",
      .type = FIELD_NUMBER,
      .required = true,
      .min = 0.001,
      .max = 31 * 86400,
      .help = "In any span of this many seconds" },
    { 0 },
};

static const struct field rule_fields[] = {
    { .name = "action",
      .type = FIELD_STRING,
      .fallback = "\"allow\"",
      .choices = (const char *const[]){ "allow", "deny", "approve", NULL } },
    { .name = "reason", .type = FIELD_STRING, .max = 500, .help = "Told to a caller who is denied" },
    { .name = "rate", .type = FIELD_OBJECT, .fields = rate_fields },
    { .name = "timeout_s", .type = FIELD_NUMBER, .min = 0.001, .max = 86400, .help = "How long to wait for approval" },
    { 0 },
};

static const struct field rule_field = { .type = FIELD_OBJECT, .fields = rule_fields };

const struct field policy_fields[] = {
    { .name = "default",
      .type = FIELD_STRING,
      .fallback = "\"allow\"",
      .choices = (const char *const[]){ "allow", "deny", NULL },
      .help = "For operations with no rule" },
    { .name = "operations",
      .type = FIELD_MAP,
      .max = 256,
      .item = &rule_field,
      .help = "Rules by operation name; `" POLICY_ANY_CODE "` covers every operation that runs code" },
    { 0 },
};

/* The times of the last `max` calls, as a ring. */
struct window {
    size_t count, oldest;
    uint64_t times_ms[];
};

struct policy {
    json_t *description;
    struct map windows; /* By rule name. */
};

struct policy *policy_new(json_t *description)
{
    struct policy *self = xnew(struct policy);
    self->description = json_incref(description);
    return self;
}

void policy_destroy(struct policy **self)
{
    struct policy *policy = take_ptr(self);
    if (!policy)
        return;
    json_decref(policy->description);
    map_free(&policy->windows, free);
    free(policy);
}

static bool member_is(const json_t *object, const char *key, const char *text)
{
    const char *value = json_get_text(object, key);
    return value && strcmp(value, text) == 0;
}

static int count_call(struct policy *self, const char *rule_name, const json_t *rate, uint64_t now_ms,
                      struct error *err)
{
    size_t max = (size_t)json_get_integer(rate, "max", 1);
    double per_s = json_get_number(rate, "per_s", 1);
    struct window *window = map_get(&self->windows, rule_name);
    if (!window) {
        window = xcalloc(1, sizeof(*window) + max * sizeof(window->times_ms[0]));
        map_put(&self->windows, rule_name, window);
    }
    if (window->count < max) {
        window->times_ms[window->count++] = now_ms;
        return 0;
    }
    uint64_t free_at_ms = window->times_ms[window->oldest] + (uint64_t)(per_s * 1000);
    if (now_ms < free_at_ms) {
        int wait_s = (int)((free_at_ms - now_ms + 999) / 1000);
        error_set(err, ERR_RATE_LIMITED, "this key's rate limit for %s is %zu in %g s; try again in %d s", rule_name,
                  max, per_s, wait_s);
        err->retry_after_s = wait_s;
        return -1;
    }
    window->times_ms[window->oldest] = now_ms;
    window->oldest = (window->oldest + 1) % max;
    return 0;
}

static const char *applicable_rule(const json_t *rules, const struct admission_request *request)
{
    if (json_object_get(rules, request->operation))
        return request->operation;
    if (request->governed_by && json_object_get(rules, request->governed_by))
        return request->governed_by;
    return request->runs_code ? POLICY_ANY_CODE : request->operation;
}

int policy_decide(struct policy *self, const struct admission_request *request, uint64_t now_ms,
                  struct verdict *verdict, struct error *err)
{
    const json_t *rules = json_object_get(self->description, "operations");
    const char *rule_name = applicable_rule(rules, request);
    const json_t *rule = json_object_get(rules, rule_name);
    if (rule ? member_is(rule, "action", "deny") : member_is(self->description, "default", "deny")) {
        const char *reason = json_get_text(rule, "reason");
        return error_set_code(err, ERR_FORBIDDEN, "policy_denied", "this key's policy denies %s%s%s",
                              request->operation, reason ? ": " : "", reason ? reason : "");
    }
    const json_t *rate = json_object_get(rule, "rate");
    if (rate && count_call(self, rule_name, rate, now_ms, err) < 0)
        return -1;
    *verdict = (struct verdict){
        .needs_approval = member_is(rule, "action", "approve"),
        .approval_timeout_s = json_get_number(rule, "timeout_s", 0),
    };
    return 0;
}

static bool holds_back(const json_t *rule)
{
    return rule && !member_is(rule, "action", "allow");
}

const char *policy_loophole(const json_t *description)
{
    const json_t *rules = json_object_get(description, "operations");
    if (member_is(description, "default", "deny") || json_object_get(rules, POLICY_ANY_CODE))
        return NULL;
    if (!holds_back(json_object_get(rules, "run_code")) && !holds_back(json_object_get(rules, "exec_command")))
        return NULL;
    return "This policy holds back one way to run code, but run_code, exec_command, run_job and others each run code. "
           "A rule named \"" POLICY_ANY_CODE "\" covers them all.";
}
